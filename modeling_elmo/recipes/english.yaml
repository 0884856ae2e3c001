# This trains the starter further, with a table of word vectors and a teacher that knows names.
# After the teacher's pass, which needs 1 GB of disk, it trains at 4,000 words a second on two cores.
# Data: scripts/builtin/select_text.py writes the --train_file, whose words are already split.
# Teacher: BERT, fine-tuned on CoNLL-2003, https://huggingface.co/dslim/bert-base-NER
# Word vectors: python -m spacy download en_core_web_lg
model: starter
word_splitting: whitespace
new_vocabulary: true
max_vocab_size: 20000

word_vectors: en_core_web_lg
max_word_vectors: 200000
compact_word_vectors: true

teacher: dslim/bert-base-NER
teacher_weight: 30

max_steps: 4000
batch_size: 96
window_length: 32
# The teacher reads each line alone, and so does a task.
fresh_line_share: 0.9
optim: muon
learning_rate: 0.005
warmup_steps: 100
weight_decay: 0.1

save_steps: 100
logging_steps: 100
preview_steps: 0
