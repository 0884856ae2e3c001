# This trained the starter. It takes 100 minutes on two fast cores, and 1.3 GB of disk.
# Data: give your own with --train_file. modeling_elmo/starter/README.md lists the starter's.
# Teacher: BERT (Devlin et al. 2019), https://huggingface.co/google-bert/bert-base-cased
teacher: google-bert/bert-base-cased
teacher_weight: 30

preset: tiny
config_overrides:
  char_embedding_size: 24
  char_filters: [[1, 32], [2, 32], [3, 64], [4, 128], [5, 192], [6, 192]]
  num_highways: 2
  cell_size: 512
  projection_size: 128
  softmax: adaptive
  dropout: 0.05
max_vocab_size: 20000

max_steps: 10000
batch_size: 96
window_length: 32
# The teacher reads each line alone, and so does a task.
fresh_line_share: 0.75
optim: muon
learning_rate: 0.006
warmup_steps: 200
weight_decay: 0.1

save_steps: 500
logging_steps: 100
preview_steps: 2000
