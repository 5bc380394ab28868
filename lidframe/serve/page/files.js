// The files of a drop or a file chooser, as { name, blob }. Within a directory, hidden files are left out.
const isHidden = (path) => path.split("/").slice(1).some((part) => part.startsWith("."));
const compareNames = (a, b) => a.name.localeCompare(b.name, undefined, { numeric: true });

export function listChosenFiles(files) {
  const entries = [...files].map((blob) => ({ name: blob.webkitRelativePath || blob.name, blob }));
  return entries.filter(({ name }) => !isHidden(name)).sort(compareNames);
}

export async function listDroppedFiles(dataTransfer) {
  // The items are readable only until the first await.
  const lists = [...dataTransfer.items].filter((item) => item.kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? readEntry(entry, entry.name) : listChosenFiles([item.getAsFile()]);
  });
  return (await Promise.all(lists)).flat().sort(compareNames);
}

// What can't be read has no blob, and gets an error in its turn.
async function readEntry(entry, name) {
  try {
    if (entry.isFile) return [{ name, blob: await new Promise(entry.file.bind(entry)) }];
    const [reader, children] = [entry.createReader(), []];
    for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length; ) children.push(...batch);
    const visible = children.filter((child) => !child.name.startsWith("."));
    return (await Promise.all(visible.map((child) => readEntry(child, `${name}/${child.name}`)))).flat();
  } catch {
    return [{ name, blob: null }];
  }
}
