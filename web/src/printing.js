// Scales the map and wide tables to the paper. A printed page cannot scroll, and the map is not redrawn for it.

/** The printable width of A4 and Letter paper, in CSS pixels. */
const PAGE_WIDTH = 660;

export function enablePrinting() {
  addEventListener('beforeprint', () => {
    for (const element of document.querySelectorAll('.stage, .scrolls table')) {
      const {offsetWidth, offsetHeight} = element;
      element.style.setProperty('--screen-width', `${offsetWidth}px`);
      element.style.setProperty('--screen-height', `${offsetHeight}px`);
      element.style.setProperty('--print-zoom', Math.min(PAGE_WIDTH / (offsetWidth || PAGE_WIDTH), 1));
    }
  });
}
