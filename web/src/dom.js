/** Create an HTML element. Strings among `children` become text, never markup. */
export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function createSwatch(color) {
  return createElement('span', {className: 'swatch', style: `background: ${color}`});
}

export function downloadBlob(blob, fileName) {
  const link = createElement('a', {href: URL.createObjectURL(blob), download: fileName});
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}
