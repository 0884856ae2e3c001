// Finds where a document's sentences end. It follows `data/sentence_splitting.py` in the package,
// function by function, and that file gives the reasons.
//
// A text is an array of code points here, so that offsets and lengths are the same as Python's.

const MAX_SENTENCE_WORDS = 256;
const UNSPACED_STOPS = "\u3002\uff01\uff1f\uff61";
const STOPS = `.!?\u2026\u0589\u061f\u06d4\u0964\u0965\u104b\u1362\u17d4${UNSPACED_STOPS}`;
const CLOSERS = "\"')]}\u00bb\u2019\u201d\u300b\u300d\u300f\uff09";
const [NARROWEST, WIDEST, FULL, NEARBY] = [40, 140, 0.85, 2000];

const pattern = (source) => new RegExp(source, "u");
const [SPACES, CLOSING] = ["\\p{White_Space}\\x1c-\\x1f", CLOSERS.replace("]", "\\]")];
const NEWLINE = /\r\n|[\n\r\x85\u2028]/;
const LIST_ITEM = pattern(
  `^[${SPACES}]*([-*+#>|\u2013\u2022\u25e6]+|\\(?(\\p{Nd}{1,3}|[A-Za-z])[.)])[${SPACES}]`,
);
const STOP_AFTER_WORD = pattern(
  `[\\p{L}\\p{N}_]{4}[${STOPS}][${SPACES}]|[${STOPS}][${CLOSING}]*[${SPACES}]*$`,
);
const VISIBLE = pattern(`[^${SPACES}]`);
const ONLY_CLOSERS = pattern(`^[${CLOSING}]*$`);
const ONLY_ENDINGS = pattern(`^[${STOPS}${CLOSING}]*$`);

// These are Python's `str.isupper` and `str.islower`.
const isUpper = (x) => /\p{Uppercase}/u.test(x) && !/[\p{Lowercase}\p{Lt}]/u.test(x);
const isLower = (x) => /\p{Lowercase}/u.test(x) && !/[\p{Uppercase}\p{Lt}]/u.test(x);
const initial = ([first]) => first;

export const cut = (text, start, end) => text.slice(Math.max(0, start), end).join("");

// Groups the words' offsets into sentences. `wide` has the ranges of double-width code points.
export function sentenceOffsets(text, words, wide) {
  const sentences = [];
  let sentence = [];
  for (const word of words) {
    if (sentence.length && endsBefore(text, sentence, ...word, wide)) {
      sentences.push(sentence);
      sentence = [];
    } else if (sentence.length === MAX_SENTENCE_WORDS) {
      sentences.push(sentence.splice(0, bestCut(text, sentence)));
    }
    sentence.push(word);
  }
  return [...sentences, sentence];
}

function endsBefore(text, sentence, start, end, wide) {
  const last = sentence.at(-1)[1];
  const gap = cut(text, last, start);
  const newlines = gap.split(NEWLINE).length - 1;
  if (newlines > 1 || /[\f\u2029]/.test(gap)) return true;
  if (newlines ? !isWrapped(text, last, start, end, wide) : gap.includes("\t")) return true;
  return ONLY_ENDINGS.test(text[last - 1]) && hasStop(text, sentence, start, end);
}

function hasStop(text, sentence, start, end) {
  const words = sentence.slice(-5).map((word) => cut(text, ...word));
  const [following, first] = [cut(text, start, end), text[start]];
  while (words.length && ONLY_CLOSERS.test(words.at(-1))) words.pop();
  if (words.length < 2 || !ONLY_ENDINGS.test(words.at(-1))) return false;
  const [before, stop] = words.slice(-2);
  if (start === sentence.at(-1)[1]) {
    return UNSPACED_STOPS.includes(initial(stop)) && !ONLY_ENDINGS.test(first);
  }
  const soFar = cut(text, sentence[0][0], sentence.at(-1)[1]);
  if (STOPS.includes(first) || (isLower(first) && !isLower(soFar))) return false;
  if (stop !== "." || !soFar.endsWith(`${before}.`)) return true;
  if (sentence.length === 2 && /^\p{Nd}+$/u.test(before)) return false;
  const longest = isUpper(initial(before)) ? 4 : 2;
  if (!/^\p{L}+$/u.test(before) || [...before].length > longest) return true;
  const nearby = cut(text, start - NEARBY, start + NEARBY);
  return isUpper(first) && nearby.includes(` ${following.toLowerCase()} `);
}

function isWrapped(text, last, start, end, wide) {
  const above = cut(text, last - 3 * WIDEST, last).split(NEWLINE).slice(-3);
  const below = cut(text, start, start + 3 * WIDEST).split(NEWLINE).slice(0, 3);
  const [line, following] = [above.at(-1), below[0]];
  if (LIST_ITEM.test(following) || (isUpper(line) && !isUpper(following))) return false;
  if (isLower(text[start]) && line !== line.toLowerCase()) return true;
  const nearby = [...untilBlank([...above].reverse()), ...untilBlank(below)];
  if (nearby.every((x) => isUpper(x.match(VISIBLE)[0]) && !STOP_AFTER_WORD.test(x))) return false;
  const width = Math.max(...[...above, ...below].map((x) => columns(x, wide)));
  const needed = columns(line, wide) + 1 + columns(cut(text, start, end), wide);
  return NARROWEST <= width && width <= WIDEST && needed > FULL * width;
}

function untilBlank(lines) {
  const blank = lines.findIndex((line) => !VISIBLE.test(line));
  return blank < 0 ? lines : lines.slice(0, blank);
}

function columns(line, wide) {
  const characters = [...line];
  const isWide = (code) => code > 127 && wide.some(([low, high]) => low <= code && code <= high);
  const doubled = characters.filter((x) => isWide(x.codePointAt(0))).length;
  return characters.findLastIndex((x) => VISIBLE.test(x)) + 1 + doubled;
}

function bestCut(text, sentence) {
  let [best, highest] = [0, -1];
  for (let number = sentence.length >> 1; number < sentence.length; number++) {
    const [last, start] = [sentence[number - 1][1], sentence[number][0]];
    const isBreak = `,;\uff0c${STOPS}`.includes(text[last - 1]);
    const merit = 2 * (isBreak || cut(text, last, start).includes("\n")) + (last < start);
    if (merit >= highest) [best, highest] = [number, merit];
  }
  return best;
}
