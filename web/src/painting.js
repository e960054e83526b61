// Rasters as map tiles on plain canvases, which need no graphics card.
import {asArray} from 'ol/color.js';
import ImageTile from 'ol/source/ImageTile.js';
import TileGrid from 'ol/tilegrid/TileGrid.js';
import {invert, multiply} from 'ol/transform.js';
import {transformExtent} from './raster.js';

const TILE = 256;

/** A painter gives a block's pixel as the four bytes of a canvas pixel. */
export function createLegendPainter(legend) {
  const colors = new Uint32Array(256);
  for (const {values: [first, last], color} of legend) {
    colors.fill(packRgba(...asArray(color)), first, last + 1);
  }
  return (bands, index) => colors[bands[0][index]];
}

/** Colours a value, or the width of a two-band interval. NaN is nodata. */
export function createRampPainter({range: [low, high], colors}) {
  const palette = Uint32Array.from(colors, (color) => packRgba(...asArray(color)));
  const last = palette.length - 1;
  return ([values, upperBounds], index) => {
    const value = upperBounds ? upperBounds[index] - values[index] : values[index];
    if (Number.isNaN(value)) return 0;
    return palette[Math.min(Math.max(Math.round(((value - low) / (high - low)) * last), 0), last)];
  };
}

/** Published imagery marks nodata with 0. The page's lossy copy has a fourth band for it. */
export function paintPhoto(bands, index) {
  const [red, green = red, blue = red, alpha = red] = bands;
  return alpha[index] ? packRgba(red[index], green[index], blue[index]) : 0;
}

function packRgba(red, green, blue, opacity = 1) {
  return ((255 * opacity) << 24) | (blue << 16) | (green << 8) | red;
}

export function createTileSource(raster, painter, projection) {
  const {extent, resolution: finest} = raster.finest;
  // A few levels finer than the pixels keep their edges true where they are not square, or not upright.
  const resolutions = [finest / 8];
  while (resolutions[0] * TILE < Math.max(extent[2] - extent[0], extent[3] - extent[1])) {
    resolutions.unshift(2 * resolutions[0]);
  }
  const tileGrid = new TileGrid({extent, resolutions, tileSize: TILE});

  async function loader(z, x, y) {
    const [west, , , north] = tileGrid.getTileCoordExtent([z, x, y]);
    const level = raster.selectLevel(resolutions[z]);
    const toPixel = multiply([...level.fromView], [resolutions[z], 0, 0, -resolutions[z], west, north]);
    const tile = new ImageData(TILE, TILE);
    for (const block of await level.readBlocks(transformExtent(toPixel, [0, 0, TILE, TILE]))) {
      paintBlock(new Uint32Array(tile.data.buffer), block, toPixel, painter);
    }
    return createImageBitmap(tile);
  }

  return new ImageTile({loader, tileGrid, projection, interpolate: false, transition: 0, zDirection: -1});
}

function paintBlock(tile, {left, top, width, height, bands}, toPixel, painter) {
  const [a, b, c, d, e, f] = toPixel;
  const [x0, y0, x1, y1] = transformExtent(invert([...toPixel]), [left, top, left + width, top + height]);
  for (let y = Math.max(Math.floor(y0), 0); y < Math.min(y1, TILE); y++) {
    for (let x = Math.max(Math.floor(x0), 0); x < Math.min(x1, TILE); x++) {
      const column = Math.floor(a * (x + 0.5) + c * (y + 0.5) + e) - left;
      const row = Math.floor(b * (x + 0.5) + d * (y + 0.5) + f) - top;
      if (column >= 0 && column < width && row >= 0 && row < height) {
        tile[y * TILE + x] = painter(bands, row * width + column);
      }
    }
  }
}
