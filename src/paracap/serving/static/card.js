// One item with its paragraphs. Names, fields and paragraphs go in as text, never as markup.

import { showWords } from "./attention.js";
import { caption } from "./service.js";
import { showSupport } from "./support.js";

const fromTemplate = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);

export class Card {
  #answers = new Map(); // By model, where "" is the one that is served.

  constructor(item, announce, onRemove) {
    const [file] = item.photos;
    Object.assign(this, { item, file, announce, element: fromTemplate("card") });
    this.figure = this.element.querySelector("figure");
    this.image = this.element.querySelector("img");
    this.element.querySelector("bdi").textContent = item.photos.map((photo) => photo.name).join(", ");
    this.element.querySelector(".given").textContent = item.fields.map((field) => field.join(": ")).join(" · ");
    this.element.ariaLabel = this.image.alt = file.name;
    this.image.onerror = () => {
      this.figure.querySelector(".photo").hidden = true;
      this.figure.querySelector("figcaption").textContent = "This browser cannot show the file.";
    };
    this.image.src = URL.createObjectURL(file);
    this.removeButton = this.element.querySelector(".remove");
    this.removeButton.ariaLabel = `Remove ${file.name}`;
    this.removeButton.onclick = () => onRemove(this);
  }

  remove() {
    for (const model of this.#answers.keys()) this.drop(model);
    URL.revokeObjectURL(this.image.src);
    this.element.remove();
  }

  drop(model) {
    this.#answers.get(model)?.request.abort();
    this.#answers.get(model)?.element.remove();
    this.#answers.delete(model);
  }

  /** Ask `model` for a paragraph, in place of its last one. `role` is what the page calls it. */
  async write(model, role, length) {
    this.drop(model);
    const [element, request] = [fromTemplate("answer"), new AbortController()];
    const [heading, paragraph, support, aside, button] = element.children;
    this.#answers.set(model, { element, request });
    this.element.querySelector(".answers")[model ? "append" : "prepend"](element);
    heading.textContent = role;
    paragraph.textContent = "Writing…";
    element.ariaBusy = "true";
    try {
      const answer = await caption(this.item, { length, model, signal: request.signal });
      heading.textContent = `${role} · ${answer.model}`;
      paragraph.textContent = answer.paragraph;
      aside.textContent = answer.attention.why_none ?? "";
      if (answer.attention.weights) showWords(paragraph, this.figure, answer.attention);
      const doubts = answer.sentences ? ` ${showSupport(support, answer.sentences)}.` : "";
      offer(button, "Copy", `Copy the draft for ${this.file.name} by ${answer.model}`, async () => {
        const done = await copy(paragraph);
        button.textContent = done ? "Copied" : "Copy";
        this.announce(done ? "Copied." : "The paragraph is selected. Copy it with your keyboard.");
        setTimeout(() => (button.textContent = "Copy"), 2000);
      });
      return `${this.file.name}, ${role}: ${answer.paragraph}${doubts}`;
    } catch (error) {
      if (request.signal.aborted) return null;
      paragraph.textContent = error.message;
      paragraph.classList.add("problem");
      offer(button, "Try again", `Try again with ${this.file.name}`, async () => {
        this.removeButton.focus(); // This button is about to go.
        this.announce((await this.write(model, role, length)) ?? "");
      });
      return error.message;
    } finally {
      element.ariaBusy = "false";
    }
  }
}

function offer(button, text, label, onclick) {
  Object.assign(button, { textContent: text, ariaLabel: label, onclick, hidden: false });
}

async function copy(paragraph) {
  try {
    await navigator.clipboard.writeText(paragraph.textContent);
    return true;
  } catch {
    // Over plain HTTP, only localhost has that clipboard.
    getSelection().selectAllChildren(paragraph);
    return document.execCommand("copy");
  }
}
