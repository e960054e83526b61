// Figures as files. Each SVG carries its own styles, so it looks the same outside the page.
import {downloadBlob} from './dom.js';

const PNG_SCALE = 4;

export function enableSaving() {
  for (const button of document.querySelectorAll('button[data-save]')) {
    button.addEventListener('click', async () => {
      const {save, name} = button.dataset;
      const figure = button.closest('figure').querySelector('svg');
      const svg = new Blob([new XMLSerializer().serializeToString(figure)], {type: 'image/svg+xml'});
      downloadBlob(save === 'png' ? await convertToPng(svg) : svg, `${name}.${save}`);
    });
  }
}

async function convertToPng(svg) {
  const image = new Image();
  image.src = URL.createObjectURL(svg);
  await image.decode();
  // Browsers draw nothing on a canvas with a side beyond about 16,000 pixels.
  const scale = Math.min(PNG_SCALE, 16000 / Math.max(image.width, image.height));
  const canvas = new OffscreenCanvas(image.width * scale, image.height * scale);
  canvas.getContext('2d').drawImage(image, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(image.src);
  return canvas.convertToBlob();
}
