// The files of a drop or a paste.

const isHidden = (name) => name.startsWith(".") || name === "__MACOSX"; // As in core/images.py.
const inOrder = new Intl.Collator(undefined, { numeric: true }).compare;

/** Each file as it is, and of each folder those at any depth with one of `suffixes`. Call it during the event. */
export async function filesOf(transfer, suffixes) {
  const found = [...transfer.items].map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? filesIn(entry, suffixes) : (item.getAsFile() ?? []);
  });
  return (await Promise.all(found)).flat();
}

async function filesIn(folder, suffixes) {
  const found = (await entriesOf(folder)).map(async (entry) => {
    if (entry.isDirectory) return filesIn(entry, suffixes);
    if (!suffixes.some((suffix) => entry.name.toLowerCase().endsWith(suffix))) return [];
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return new File([file], entry.fullPath.slice(1), { type: file.type }); // Two folders may each hold a 1.jpg.
  });
  return (await Promise.all(found)).flat();
}

async function entriesOf(folder) {
  const [reader, entries] = [folder.createReader(), []];
  const read = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let some = await read(); some.length; some = await read()) entries.push(...some); // A hundred at a time.
  return entries.filter(({ name }) => !isHidden(name)).sort((one, other) => inOrder(one.name, other.name));
}

/** Throws if a file can no longer be read, which `fetch` reports just as it does a service that is down. */
export async function requireReadable(files) {
  for (const file of files) {
    await file.arrayBuffer().catch(() => {
      throw new Error(`${file.name} has been moved, renamed or changed since it was added. Add it again.`);
    });
  }
}
