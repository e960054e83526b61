// A GeoTIFF read block by block, so that the empty parts of a sparse mosaic cost nothing.
import {fromArrayBuffer, fromCustomClient} from 'geotiff';
import {applyTransform} from 'ol/extent.js';
import LRUCache from 'ol/structs/LRUCache.js';
import {apply, invert, multiply, scale} from 'ol/transform.js';
import {fetchWithRetry, isServed, MissingFileError} from './http.js';

const CACHED_BLOCKS = 400;

/**
 * Open the published file by range requests, or else the page's own copy.
 * `transform` takes the file's (column, row) to its CRS, in GDAL's affine order. `metres` is the length of a CRS unit.
 */
export async function openRaster({href, copy, transform, shape}, metres) {
  const [a, b, c, d, e, f] = transform;
  const toView = multiply([metres[0], 0, 0, metres[1], 0, 0], [a, d, b, e, c, f]);
  let isIncomplete = false;
  if (isServed) {
    try {
      return await readLevels(await fromCustomClient(createRangeClient(href)), toView, shape);
    } catch (error) {
      // A report that is shared alone, or by a signed link, has no neighbours.
      if (!copy) throw error;
      isIncomplete = !(error instanceof MissingFileError);
    }
  }
  const bytes = await (await fetch(`data:image/tiff;base64,${copy}`)).arrayBuffer();
  return Object.assign(await readLevels(await fromArrayBuffer(bytes), toView, shape), {isIncomplete});
}

/** The HTTP client that geotiff.js calls for each range. */
function createRangeClient(href) {
  return {
    async request(options) {
      const {response, body} = await fetchWithRetry(href, options);
      const getHeader = (name) => response.headers.get(name) ?? undefined;
      return {ok: true, status: response.status, getHeader, getData: async () => body};
    },
  };
}

async function readLevels(tiff, toView, [height, width]) {
  const levels = [];
  for (let index = 0, count = await tiff.getImageCount(); index < count; index++) {
    const image = await tiff.getImage(index);
    levels.push(new Level(image, scale([...toView], width / image.getWidth(), height / image.getHeight())));
  }
  return new Raster(levels, levels[0].image.getWidth() < width || levels[0].image.getHeight() < height);
}

export function transformExtent(transform, extent) {
  const move = (points, moved) => {
    for (let index = 0; index < points.length; index += 2) {
      [moved[index], moved[index + 1]] = apply(transform, [points[index], points[index + 1]]);
    }
    return moved;
  };
  return applyTransform(extent, move, undefined, 2);
}

class Raster {
  constructor(levels, isOverview) {
    this.levels = levels;
    this.finest = levels[0];
    this.isOverview = isOverview;
    /** Whether a request has failed, so that opening the file again may show more. */
    this.isIncomplete = false;
  }

  /** The coarsest level that still fills screen pixels of this many metres. */
  selectLevel(resolution) {
    return this.levels.findLast((level) => level.resolution <= resolution) ?? this.finest;
  }

  /** Each band's value at a coordinate of the view, from the finest level. Empty outside the data. */
  async readValues(coordinate) {
    const [column, row] = apply(this.finest.fromView, [...coordinate]).map(Math.floor);
    const [block] = await this.finest.readBlocks([column, row, column + 1, row + 1]);
    return Array.from(block?.bands ?? [], (band) => band[(row - block.top) * block.width + column - block.left]);
  }
}

class Level {
  constructor(image, toView) {
    this.image = image;
    this.toView = toView;
    this.fromView = invert([...toView]);
    this.extent = transformExtent(toView, [0, 0, image.getWidth(), image.getHeight()]);
    this.resolution = Math.min(Math.hypot(toView[0], toView[1]), Math.hypot(toView[2], toView[3]));
    this.byteCounts = image.fileDirectory.loadValue('TileByteCounts');
    this.cache = new LRUCache(CACHED_BLOCKS);
  }

  /** The stored blocks that touch [left, top, right, bottom], in pixels. */
  async readBlocks([left, top, right, bottom]) {
    const size = this.image.getTileWidth();
    const columnCount = Math.ceil(this.image.getWidth() / size);
    const byteCounts = await this.byteCounts;
    [right, bottom] = [Math.min(right, this.image.getWidth()), Math.min(bottom, this.image.getHeight())];
    if (left >= right || top >= bottom) return [];
    const blocks = [];
    for (let row = Math.max(Math.floor(top / size), 0); row * size < bottom; row++) {
      for (let column = Math.max(Math.floor(left / size), 0); column * size < right; column++) {
        if (byteCounts[row * columnCount + column]) blocks.push(this.#readBlock(column * size, row * size, size));
      }
    }
    return Promise.all(blocks);
  }

  #readBlock(left, top, size) {
    const key = `${left},${top}`;
    if (!this.cache.containsKey(key)) {
      const width = Math.min(size, this.image.getWidth() - left);
      const height = Math.min(size, this.image.getHeight() - top);
      const reading = this.image.readRasters({window: [left, top, left + width, top + height]});
      this.cache.set(key, reading.then((bands) => ({left, top, width, height, bands})));
      while (this.cache.canExpireCache()) this.cache.pop();
    }
    return this.cache.get(key);
  }
}
