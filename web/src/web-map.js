// The map's view is the run's own CRS, scaled to metres at its centre. So any CRS works, and nothing is reprojected.
import {FullScreen, ScaleLine, Zoom, ZoomToExtent} from 'ol/control.js';
import {buffer, getCenter, getSize} from 'ol/extent.js';
import {defaults as defaultInteractions} from 'ol/interaction/defaults.js';
import TileLayer from 'ol/layer/Tile.js';
import OlMap from 'ol/Map.js';
import Overlay from 'ol/Overlay.js';
import Projection from 'ol/proj/Projection.js';
import View from 'ol/View.js';
import {createElement, createSwatch} from './dom.js';
import {listOtherRuns} from './other-runs.js';
import {createLegendPainter, paintPhoto, createRampPainter, createTileSource} from './painting.js';
import {createAreaLayer, createPlotLayer} from './plots.js';
import {transformExtent, openRaster} from './raster.js';

const MAX_SIDE_LEGEND_LINES = 13;
const LEGEND_LINE_LENGTH = 28;

export const projection = new Projection({code: 'ground', units: 'm', getPointResolution: (resolution) => resolution});
const getElement = (name) => document.getElementById(`map-${name}`);
const setBusy = (busy) => getElement('view').setAttribute('aria-busy', busy);

/** `data` comes from report/web_map.py. */
export function showMap(data) {
  return showFailure(() => new WebMap(data).start());
}

/** Return `layer` with its `raster` and tile `source`. `metres` is the length of a CRS unit along each axis. */
export async function openLayer(layer, metres) {
  const painter = layer.ramp ? createRampPainter(layer.ramp) : layer.legend ? createLegendPainter(layer.legend) : paintPhoto;
  const raster = await openRaster(layer, metres);
  return {...layer, raster, source: createTileSource(raster, painter, projection)};
}

async function showFailure(draw) {
  try {
    await draw();
  } catch (error) {
    setBusy(false);
    getElement('status').textContent = `The map could not be drawn: ${error.message}`;
    throw error;
  }
}

class WebMap {
  #opened = new Map();
  #requestCount = 0;
  #compared = null;
  #isLoading = true;
  #hasFailedRequest = false;

  constructor(data) {
    this.data = data;
    this.comparisons = data.scenarios.map((scenario) => ({title: scenario.title, describe: () => scenario}));
    this.imagery = new TileLayer({className: 'imagery'});
    this.left = new TileLayer({className: 'left-side'});
    this.right = new TileLayer({className: 'right-side'});
    this.plots = createPlotLayer(data.plots, projection);
    this.marker = new Overlay({element: createElement('div', {className: 'marker'}), positioning: 'center-center'});
  }

  async start() {
    const {imagery, layers} = this.data;
    const {finest} = (await this.#open(layers[0])).raster;
    this.map = this.#createMap(finest);
    this.#enableAreas(this.data.areas.map((pixelBounds) => transformExtent(finest.toView, pixelBounds)));
    this.map.on('singleclick', ({coordinate}) => this.#readPixel(coordinate));
    getElement('view').addEventListener('keydown', ({key, target}) => {
      if (key === 'Enter' && target === getElement('view')) this.#readPixel(this.map.getView().getCenter());
    });
    this.map.on('loadstart', () => setBusy(true));
    this.map.on('rendercomplete', () => setBusy(this.#isLoading));
    const showLayers = () => showFailure(() => this.#showLayers());
    for (const name of ['layer', 'compare']) getElement(name).addEventListener('change', showLayers);
    for (const name of ['opacity', 'plots', 'swipe']) getElement(name).addEventListener('input', () => this.#applyControls());
    if (imagery) {
      this.comparisons.unshift({title: 'Imagery', describe: () => null});
    }
    this.comparisons.push(...(await listOtherRuns(layers[0].ramp)));
    getElement('compare').append(...this.comparisons.map(({title}, index) => new Option(title, index)));
    getElement('compare').closest('label').hidden = !this.comparisons.length;
    this.#applyControls();
    await this.#showLayers();
  }

  #createMap({extent, resolution}) {
    const map = new OlMap({
      target: getElement('view'),
      layers: [this.imagery, this.left, this.right, this.plots],
      overlays: [this.marker],
      controls: [
        new Zoom(),
        new ZoomToExtent({extent, label: '⌂', tipLabel: 'Show the whole map'}),
        new FullScreen({source: getElement('frame'), label: '↗'}),
        new ScaleLine(),
      ],
      // The wheel scrolls the page until the map has been clicked.
      interactions: defaultInteractions({onFocusOnly: true}),
    });
    const fullResolution = Math.max(...getSize(extent).map((metres, axis) => metres / map.getSize()[axis]));
    const limits = {resolution: fullResolution, maxResolution: 4 * fullResolution, minResolution: Math.min(resolution / 64, fullResolution)};
    const center = getCenter(extent);
    map.setView(new View({projection, extent, center, constrainOnlyCenter: true, enableRotation: false, ...limits}));
    return map;
  }

  #enableAreas(extents) {
    this.map.addLayer(createAreaLayer(extents));
    let areaIndex = -1;
    getElement('next-area').addEventListener('click', () => {
      const extent = extents[++areaIndex % extents.length];
      this.map.getView().fit(buffer(extent, Math.max(...getSize(extent)) / 4));
    });
  }

  #open(layer) {
    if (!this.#opened.has(layer.href)) {
      const watchFailures = (opened) => {
        this.#hasFailedRequest ||= opened.raster.isIncomplete;
        opened.source.on('tileloaderror', () => this.#reportFailedRequest());
        return opened;
      };
      this.#opened.set(layer.href, openLayer(layer, this.data.metres).then(watchFailures));
    }
    return this.#opened.get(layer.href);
  }

  #reportFailedRequest() {
    this.#hasFailedRequest = true;
    getElement('status').textContent = 'Part of the map could not be loaded. Click the map to try again.';
  }

  async #readPixel(coordinate) {
    try {
      if (this.#hasFailedRequest) {
        this.#hasFailedRequest = false;
        this.#opened.clear();
        await this.#showLayers();
      }
      await this.#describe(coordinate);
    } catch {
      setBusy(false);
      this.#reportFailedRequest();
    }
  }

  async #showLayers() {
    const change = ++this.#requestCount;
    this.#isLoading = true;
    setBusy(true);
    if (this.data.imagery) this.imagery.setSource((await this.#open(this.data.imagery)).source);
    const left = await this.#open(this.data.layers[getElement('layer').value]);
    let comparison = this.comparisons[getElement('compare').value];
    let right = null;
    let problem = '';
    try {
      const described = await comparison?.describe();
      right = described ? await this.#open(described) : null;
    } catch (error) {
      [comparison, problem] = [null, error.message];
      this.#hasFailedRequest = true;
    }
    // A slow file must not undo a later choice.
    if (change !== this.#requestCount) return;

    this.#compared = right && {...right, title: comparison.title};
    this.left.setSource(left.source);
    this.right.setSource(right?.source ?? null);
    getElement('frame').classList.toggle('swiping', Boolean(comparison));
    getElement('left-title').textContent = left.href === this.data.layers[0].href ? this.data.scenario : left.title;
    getElement('right-title').textContent = comparison?.title ?? '';
    getElement('status').textContent = problem || formatOverviewNote([left, right]);
    if (!problem && this.#hasFailedRequest) this.#reportFailedRequest();
    getElement('hint').textContent = left.hint;
    showLegend([left, right].filter(Boolean));
    this.#isLoading = false;
    this.map.render();
  }

  #applyControls() {
    for (const side of [this.left, this.right]) side.setOpacity(getElement('opacity').value / 100);
    this.plots.setVisible(getElement('plots').checked);
    getElement('frame').style.setProperty('--swipe', `${getElement('swipe').value}%`);
  }

  async #describe(coordinate) {
    const layers = [...(await Promise.all(this.data.layers.map((layer) => this.#open(layer)))), this.#compared];
    const facts = [];
    for (const layer of layers.filter(Boolean)) {
      const text = formatPixel(layer, await layer.raster.readValues(coordinate));
      if (text) facts.push([layer.title, text + (layer.raster.isOverview ? ' (overview)' : '')]);
      else if (!facts.length) facts.push([layer.title, 'Not mapped']);
    }
    const options = {hitTolerance: 2, layerFilter: (layer) => layer === this.plots};
    const [plot] = this.map.getFeaturesAtPixel(this.map.getPixelFromCoordinate(coordinate), options);
    if (plot) facts.push([`Reference ${plot.get('id')}`, plot.get('label')]);
    const coordinateTexts = coordinate.map((metres, axis) => (metres / this.data.metres[axis]).toFixed(this.data.decimals));
    facts.push([this.data.crs, coordinateTexts.join(', ')]);
    this.marker.setPosition(coordinate);
    getElement('pixel').replaceChildren(
      ...facts.flatMap(([name, text]) => [createElement('dt', {textContent: name}), createElement('dd', {textContent: text})]),
    );
  }
}

function formatOverviewNote(layers) {
  const coarse = layers.find((layer) => layer?.raster.isOverview);
  if (!coarse) return '';
  const metres = Number(coarse.raster.finest.resolution.toPrecision(2));
  return `This is an overview with pixels of ${metres} m. For every pixel, open the run with “quadrat view”.`;
}

/** Return the text for a pixel's band `values`, or nothing for nodata. */
function formatPixel({legend, ramp, unit}, values) {
  const [value] = values;
  if (ramp) return Number.isFinite(value) && values.map((bound) => formatValue(bound, ramp)).join(' to ');
  const entry = legend.find(({values: [first, last]}) => first <= value && value <= last);
  return entry && (unit ? value + unit : entry.label);
}

function formatValue(value, {decimals}) {
  const digits = {minimumFractionDigits: decimals, maximumFractionDigits: decimals};
  return value.toLocaleString('en', {...digits, signDisplay: 'negative'});
}

function createRampRow(ramp) {
  const bar = createElement('span', {className: 'ramp-bar'});
  bar.style.background = `linear-gradient(to right, ${ramp.colors.join(', ')})`;
  const [low, high] = ramp.range;
  const ticks = [low, (low + high) / 2, high].map((value) => createElement('span', {textContent: formatValue(value, ramp)}));
  return createElement('li', {className: 'ramp'}, bar, ...ticks);
}

function showLegend(layers) {
  const entries = layers.flatMap(({legend}) => legend ?? []);
  const ramps = new Map(layers.filter(({ramp}) => ramp).map(({ramp}) => [JSON.stringify(ramp), ramp]));
  const distinct = new Map(entries.map((entry) => [`${entry.color.toLowerCase()} ${entry.label}`, entry]));
  const rows = [...distinct.values()].map(({label, color}) => createElement('li', {}, createSwatch(color), label));
  getElement('legend').replaceChildren(...[...ramps.values()].map(createRampRow), ...rows);
  // A legend that does not fit beside the map goes below it, where no class is hidden.
  const lineCount = rows.reduce((sum, row) => sum + Math.ceil(row.textContent.length / LEGEND_LINE_LENGTH), 0);
  if (lineCount > MAX_SIDE_LEGEND_LINES) getElement('frame').append(getElement('legend'));
  else getElement('hint').before(getElement('legend'));
}
