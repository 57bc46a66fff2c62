// How well the photo supports each sentence, by the model's checker.

import { direction, set, setText, showList } from "./dom.js";

const SUPPORTED = 0.5; // As in inference/checker.py.
const LIKELY = 0.75;

/** In words, so that it needs neither colour nor sight. */
export const doubt = ({ support }) => (support < SUPPORTED ? "Probably false" : support < LIKELY ? "Doubtful" : "");

export const summary = (sentences) => `Sentences in doubt: ${sentences.filter(doubt).length} of ${sentences.length}`;

export function showSupport(details, sentences) {
  set(details, { hidden: !sentences.length, open: sentences.some(doubt) });
  setText(details.querySelector("summary"), summary(sentences));
  set(details.querySelector("ol"), { dir: direction(sentences.map(({ text }) => text).join(" ")) });
  showList(details.querySelector("ol"), "sentence", sentences, (row, sentence) => {
    const [share, words, verdict] = row.querySelectorAll("span, bdi, strong");
    setText(share, `${Math.round(100 * sentence.support)}%`);
    set(words, { textContent: sentence.text, dir: direction(sentence.text) });
    setText(verdict, doubt(sentence));
    row.classList.toggle("doubtful", Boolean(doubt(sentence)));
  });
}
