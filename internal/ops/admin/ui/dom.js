// Builds and updates the page. Strings only ever become text nodes, so that a client's key
// or path cannot become markup.

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...flattenChildren(children));
  return element;
}

// flattenChildren drops falsy children, which lets a view write `condition && child`.
const flattenChildren = (children) => children.flat(Infinity).filter(Boolean);

export const getElement = (id) => document.getElementById(id);

export const html = (tag, attributes, ...children) => populateElement(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  populateElement(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

// renderInto makes children the content of the element with this id. It changes only what differs, so that
// focus, selected text and a click in progress survive a refresh. If the focused button is removed, the
// focus moves to the button's new position, or else to the container.
export function renderInto(id, ...children) {
  const container = getElement(id);
  const focused = document.activeElement;
  updateChildren(container, html('div', {}, children));
  if (focused.isConnected) return;
  const replacement = [...container.querySelectorAll('button')].find((button) => button.isEqualNode(focused));
  (replacement ?? container).focus({ preventScroll: true });
}

function updateChildren(current, next) {
  const nextChildren = [...next.childNodes];
  while (current.childNodes.length > nextChildren.length) current.lastChild.remove();
  nextChildren.forEach((node, i) => (current.childNodes[i] ? updateNode(current.childNodes[i], node) : current.append(node)));
}

function updateNode(current, next) {
  if (current.isEqualNode(next)) return;
  // An element never changes its data-key, or a click could hit another client's button.
  if (current.nodeType === Node.TEXT_NODE || current.nodeName !== next.nodeName || current.dataset.key !== next.dataset.key) {
    current.replaceWith(next);
    return;
  }
  for (const name of current.getAttributeNames()) if (!next.hasAttribute(name)) current.removeAttribute(name);
  for (const { name, value } of next.attributes) current.setAttribute(name, value);
  updateChildren(current, next);
}
