// Runs the ELMo model in this folder, in Node:
//
//   npm install --ignore-scripts onnxruntime-node
//   node elmo.mjs "A text." ["A second text, for a pair or as a question's context."]
//
// A program can import { predict } from this file. It is also the reference for other languages.

import { readFileSync, realpathSync } from "node:fs";
import { fileURLToPath } from "node:url";

const beside = (name) => fileURLToPath(new URL(name, import.meta.url));
const readJson = (name) => JSON.parse(readFileSync(beside(name), "utf8"));

const spelling = readJson("spelling.json");
const { markers, special_ids: special, max_word_length: width } = spelling;
const vocabulary = new Map(Object.entries(readJson("tokenizer.json").model.vocab));
const characters = spelling.characters && new Map(spelling.characters.map((c, n) => [c, n]));
const tables = await Promise.all(spelling.word_tables.map(loadTable));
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
  return (word) => filled(word ? find(word).map((n) => n + 1) : [], most, 0);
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
  const units = characters
    ? [...word].map((character) => characters.get(character) ?? characters.size)
    : [...new TextEncoder().encode(word)];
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

// Returns each word, as a match that has its text in [0] and its place in `index`.
export function split(text) {
  return [...text.matchAll(new RegExp(spelling.word_pattern, "gu"))];
}

// Returns the graph's inputs for one text or a pair, without the axis of the batch.
export function encode(...texts) {
  const parts = texts.map((text) => [markers.begin, ...split(text).map(([w]) => w), markers.end]);
  const words = parts.flat().map(cased);
  return {
    input_ids: words.map(lookUp),
    char_ids: words.map(spell),
    attention_mask: words.map(() => 1),
    token_type_ids: parts.flatMap((part, number) => part.map(() => number)),
  };
}

export async function predict(...texts) {
  const wanted = spelling.texts;
  if (texts.length !== wanted) throw new Error(`Give this model ${wanted} text(s), in quotes.`);
  const ort = (await import("onnxruntime-node")).default;
  session ??= await ort.InferenceSession.create(beside("model.onnx"));
  const inputs = encode(...texts);
  const tensors = session.inputNames.map((name) => {
    const rows = inputs[name];
    const shape = [1, rows.length, ...(name === "char_ids" ? [rows[0].length] : [])];
    return [name, new ort.Tensor("int64", BigInt64Array.from(rows.flat(), BigInt), shape)];
  });
  const outputs = await session.run(Object.fromEntries(tensors));
  return spelling.task ? decode(outputs.logits, texts) : { vector: [...outputs.pooler_output.data] };
}

function decode({ data, dims }, texts) {
  const { head, problem_type: problem, labels } = spelling;
  const size = dims.at(-1);
  const row = (n) => [...data.subarray(n * size, (n + 1) * size)];
  const argmax = (values) => values.reduce((best, x, n) => (x > values[best] ? n : best), 0);
  const best = (values) => (problem === "regression" ? values[0] : labels[argmax(values)]);
  if (head === "token-classification") {
    const words = split(texts[0]).map(([word]) => word);
    return { words, tags: words.map((_, n) => best(row(n + 1))) };
  }
  if (head === "question-answering") {
    // The context comes after <S> question </S> <S>, and position 0 means "no answer".
    const [context, offset] = [split(texts[1]), split(texts[0]).length + 3];
    const [first, last] = [0, 1].map((end) => context[argmax(row(end)) - offset]);
    return { answer: first ? texts[1].slice(first.index, last.index + last[0].length) : "" };
  }
  if (problem === "multi_label_classification") {
    return { label: labels.filter((_, n) => data[n] > 0) };
  }
  return { [problem === "regression" ? "score" : "label"]: best(row(0)) };
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  console.log(JSON.stringify(await predict(...process.argv.slice(2))));
}
