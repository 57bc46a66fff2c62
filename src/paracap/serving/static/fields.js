// An input for each field that the model reads. Names and values go in as text, never as markup.

const inputs = new Map(); // By the field's name.

/** Nothing is drawn again unless the names have changed, which keeps the focus and what was typed. */
export function showFields(names) {
  if (JSON.stringify(names) === JSON.stringify([...inputs.keys()])) return;
  const typed = new Map(typedFields());
  inputs.clear();
  const labels = names.map((name) => {
    const label = document.getElementById("field").content.firstElementChild.cloneNode(true);
    label.querySelector("bdi").textContent = name;
    inputs.set(name, Object.assign(label.querySelector("input"), { value: typed.get(name) ?? "" }));
    return label;
  });
  document.getElementById("fields").replaceChildren(...labels);
  document.getElementById("known").hidden = !names.length;
}

/** The name and value of each that is filled in. */
export const typedFields = () => [...inputs].map(([name, { value }]) => [name, value.trim()]).filter(([, it]) => it);
