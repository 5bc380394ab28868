// Labels, messages and file names are only ever set as text.
export const getElement = (id) => document.getElementById(id);
export const cloneTemplate = (id) => getElement(id).content.firstElementChild.cloneNode(true);

export function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Unchanged text is left alone, or a screen reader would repeat it.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}
