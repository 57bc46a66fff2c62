// How well the photo supports each sentence, by the model's checker.

const SUPPORTED = 0.5; // As in inference/checker.py.
const LIKELY = 0.75;

/** List the sentences, and return a summary. A doubt is given in words, so that it needs neither colour nor sight. */
export function showSupport(details, sentences) {
  const rows = sentences.map(({ text, support }) => {
    const row = document.getElementById("sentence").content.firstElementChild.cloneNode(true);
    const [share, words, doubt] = row.querySelectorAll("span, bdi, strong");
    share.textContent = `${Math.round(100 * support)}%`;
    words.textContent = text;
    if (support < LIKELY) doubt.textContent = support < SUPPORTED ? "Probably false" : "Doubtful";
    row.classList.toggle("doubtful", support < LIKELY);
    return row;
  });
  const doubts = rows.filter((row) => row.matches(".doubtful")).length;
  const summary = `Sentences in doubt: ${doubts} of ${rows.length}`;
  details.querySelector("summary").textContent = summary;
  details.querySelector("ol").replaceChildren(...rows);
  Object.assign(details, { hidden: false, open: doubts > 0 });
  return summary;
}
