// Runs the ELMo model in this folder, in Node:
//
//   npm install --ignore-scripts onnxruntime-node
//   node elmo.mjs "A text." ["A second text, for a pair or as a question's context."]
//
// A program can import { predict } from this file. It returns what the package's TaskPredictor
// does, so offsets count code points, and not UTF-16 units.

import { readFileSync, realpathSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { cut, sentenceOffsets } from "./sentences.mjs";

const [BATCH_POSITIONS, MAX_WORDS, MAX_PAIR_WORDS] = [512, 100_000, 4000];
const SEQUENCE = /^[-A-Za-z*.\p{White_Space}\x1c-\x1f]*$/u; // A protein is read whole.

const beside = (name) => fileURLToPath(new URL(name, import.meta.url));
const readJson = (name) => JSON.parse(readFileSync(beside(name), "utf8"));

const spelling = readJson("spelling.json");
const { markers, special_ids: special, max_word_length: width } = spelling;
const { head, problem_type: problem, labels } = spelling;
const vocabulary = new Map(Object.entries(readJson("tokenizer.json").model.vocab));
const alphabet = spelling.characters && new Map(spelling.characters.map((c, n) => [c, n]));
const tables = await Promise.all(spelling.word_tables.map(loadTable));
const wordPattern = new RegExp(spelling.word_pattern, "gu");
let session;

// Returns a function from a word to its rows in a table of word vectors. Row 0 is filler.
async function loadTable({ file, max_pieces: most }) {
  const saved = readJson(file);
  let find;
  if (saved.model.type === "WordLevel" && !saved.pre_tokenizer) {
    const rows = new Map(Object.entries(saved.model.vocab));
    find = (word) => [rows.get(word), rows.get(word.toLowerCase())].filter((n) => n !== undefined);
  } else {
    // The table is of a Hub model's word pieces: npm install @huggingface/tokenizers
    const tokenizer = new (await import("@huggingface/tokenizers")).Tokenizer(saved, {});
    find = (word) => tokenizer.encode(` ${word}`, { add_special_tokens: false }).ids;
  }
  return (word) => filled(word ? find(word.toWellFormed()).map((n) => n + 1) : [], most, 0);
}

function filled(values, length, filler) {
  return Array.from({ length }, (_, n) => values[n] ?? filler);
}

function cased(word) {
  const isMarker = Object.values(markers).includes(word);
  return spelling.lower_case && !isMarker ? word.toLowerCase() : word;
}

// Returns a word's row of char_ids.
function spell(word) {
  const units = alphabet
    ? [...word].map((character) => alphabet.get(character) ?? alphabet.size)
    : [...new TextEncoder().encode(word.replace(/\p{Surrogate}/gu, ""))];
  const marker =
    (word === markers.begin && special.begin_sentence) ||
    (word === markers.end && special.end_sentence);
  const body = marker ? [marker] : units.slice(0, width - 2).map((unit) => unit + 1);
  const row = filled([special.begin_word, ...body, special.end_word], width, special.filler);
  return row.concat(...tables.map((rowsOf) => rowsOf(marker ? "" : word)));
}

// Returns a word's entry of input_ids.
function lookUp(word) {
  const isCut = spelling.cut_before_lookup && !Object.values(markers).includes(word);
  const key = isCut ? [...word].slice(0, width - 2).join("") : word;
  return vocabulary.get(key) ?? vocabulary.get(markers.unknown);
}

// Returns the string as an array of code points, with each word's start and end in that array.
function read(string) {
  const offsets = [];
  let [units, end] = [0, 0];
  for (const { 0: word, index } of string.toWellFormed().matchAll(wordPattern)) {
    const start = end + [...string.slice(units, index)].length;
    [units, end] = [index + word.length, start + [...word].length];
    offsets.push([start, end]);
  }
  return { characters: [...string], offsets };
}

const wordsOf = ({ characters, offsets }) => offsets.map((word) => cut(characters, ...word));

function spanOf({ characters, offsets }, first, stop) {
  const [start, end] = [offsets[first][0], offsets[stop - 1][1]];
  return [cut(characters, start, end), start, end];
}

// Returns a string's words.
export const split = (string) => wordsOf(read(string));

// Returns the graph's inputs for one string or a pair, without the axis of the batch.
export const encode = (...strings) => inputsOf(strings.map(read));

function inputsOf(texts) {
  const parts = texts.map((text) => [markers.begin, ...wordsOf(text), markers.end]);
  const words = parts.flat().map(cased);
  return {
    input_ids: words.map(lookUp),
    char_ids: words.map(spell),
    attention_mask: words.map(() => 1),
    token_type_ids: parts.flatMap((part, number) => part.map(() => number)),
  };
}

// Returns the prediction for one example, which is one string or a pair.
export async function predict(...strings) {
  if (strings.length !== spelling.texts || strings.some((x) => typeof x !== "string")) {
    throw new Error(`Give this model ${spelling.texts} text(s), in quotes.`);
  }
  const texts = strings.map(read);
  const isProtein = spelling.word_splitting === "character" && SEQUENCE.test(strings[0]);
  if (head === "token-classification" && !isProtein) return tagDocument(texts[0]);
  const most = texts.length > 1 ? MAX_PAIR_WORDS : MAX_WORDS;
  if (sum(texts.map((text) => text.offsets.length)) > most) {
    throw new Error(`This has over ${most} words. Cut it into parts.`);
  }
  return (await run([texts]))[0];
}

async function tagDocument({ characters, offsets }) {
  const sentences = sentenceOffsets(characters, offsets, spelling.wide_characters);
  // Sentences of similar length share a batch, as they need little padding.
  const order = [...sentences.keys()].sort((a, b) => sentences[b].length - sentences[a].length);
  const found = [];
  while (order.length) {
    const batch = order.splice(0, Math.ceil(BATCH_POSITIONS / (sentences[order[0]].length + 2)));
    const results = await run(batch.map((n) => [{ characters, offsets: sentences[n] }]));
    batch.forEach((n, row) => (found[n] = results[row]));
  }
  return Object.fromEntries(Object.keys(found[0]).map((key) => [key, found.flatMap((x) => x[key])]));
}

// Returns a prediction for each example. The longest must come first.
async function run(examples) {
  const ort = (await import("onnxruntime-node")).default;
  const model = await (session ??= ort.InferenceSession.create(beside("model.onnx")));
  const rows = examples.map(inputsOf);
  const tensors = model.inputNames.map((name) => {
    const each = name === "char_ids" ? [rows[0][name][0].length] : [];
    const size = rows[0][name].length * (each[0] ?? 1);
    const data = new BigInt64Array(rows.length * size);
    rows.forEach((row, n) => data.set(row[name].flat().map(BigInt), n * size));
    return [name, new ort.Tensor("int64", data, [rows.length, rows[0][name].length, ...each])];
  });
  const [names, decode] = DECODERS[head];
  const outputs = await model.run(Object.fromEntries(tensors), names);
  const rowOf = ({ data }, n) => [...part(data, n, data.length / rows.length)];
  return examples.map((texts, n) => decode(texts, ...names.map((x) => rowOf(outputs[x], n))));
}

const DECODERS = {
  null: [["pooler_output"], (_, vector) => ({ vector })],
  "token-classification": [["logits"], tagsOf],
  "text-classification": [["logits"], labelOf],
  "question-answering": [["start_logits", "end_logits"], answerOf],
};

const part = (values, n, size) => values.slice(n * size, (n + 1) * size);
const sum = (values) => values.reduce((total, x) => total + x, 0);
const argmax = (values) => values.reduce((best, x, n) => (x > values[best] ? n : best), 0);
const hasWords = (texts) => texts.every((text) => text.offsets.length);

function chanceOf(logits, index) {
  const peak = logits[argmax(logits)];
  return Math.exp(logits[index] - peak) / sum(logits.map((x) => Math.exp(x - peak)));
}

function tagsOf([text], logits) {
  const words = wordsOf(text);
  const rows = words.map((_, n) => part(logits, n + 1, labels.length));
  if (problem === "regression") return { words, tags: rows.map(([value]) => value) };
  const tags = rows.map((row) => labels[argmax(row)]);
  const scores = rows.map((row) => chanceOf(row, argmax(row)));
  if (!labels.some((name) => /^[BI]-/.test(name))) return { words, tags, scores };
  const entities = entitiesOf(tags).map(({ first, stop, label }) => {
    const [written, start, end] = spanOf(text, first, stop);
    const score = sum(scores.slice(first, stop)) / (stop - first);
    return { label, text: written, start, end, score };
  });
  return { words, tags, scores, entities };
}

// As in conlleval, a stray I tag starts an entity.
function entitiesOf(tags) {
  const found = [];
  let open;
  tags.forEach((tag, place) => {
    const [, role, label] = tag.match(/^([BIMESLU])-(.+)$/) ?? [];
    if (label && "IMEL".includes(role) && label === open) found.at(-1).stop++;
    else if (label) found.push({ first: place, stop: place + 1, label });
    open = "BIM".includes(role) ? label : undefined;
  });
  return found;
}

function labelOf(texts, logits) {
  const isBlank = !hasWords(texts);
  if (problem === "regression") {
    return { score: isBlank ? null : logits.length > 1 ? logits : logits[0] };
  }
  if (isBlank) return { label: null, score: null };
  if (problem === "multi_label_classification") {
    const score = logits.filter((x) => x > 0).map((x) => 1 / (1 + Math.exp(-x)));
    return { label: labels.filter((_, n) => logits[n] > 0), score };
  }
  return { label: labels[argmax(logits)], score: chanceOf(logits, argmax(logits)) };
}

function answerOf(texts, starts, ends) {
  if (!hasWords(texts)) return { answer: null, start: null, end: null, score: null };
  // The context comes after <S> question </S> <S>, and position 0 means "no answer".
  const opening = texts[0].offsets.length + 3;
  const stop = opening + texts[1].offsets.length;
  let [first, last] = [opening, opening];
  for (let a = opening; a < stop; a++) {
    for (let b = a; b < Math.min(stop, a + spelling.max_answer_words); b++) {
      if (starts[a] + ends[b] > starts[first] + ends[last]) [first, last] = [a, b];
    }
  }
  if (starts[0] + ends[0] > starts[first] + ends[last]) [first, last] = [0, 0];
  const span = first ? spanOf(texts[1], first - opening, last - opening + 1) : ["", null, null];
  const score = chanceOf(starts, first) * chanceOf(ends, last);
  return { answer: span[0], start: span[1], end: span[2], score };
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  console.log(JSON.stringify(await predict(...process.argv.slice(2))));
}
