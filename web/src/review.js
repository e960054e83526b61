// The label review: a list of plots, the selected one over the imagery with its signature, and the reader's decisions.
import {ScaleLine, Zoom} from 'ol/control.js';
import {buffer, getSize} from 'ol/extent.js';
import {defaults as defaultInteractions} from 'ol/interaction/defaults.js';
import TileLayer from 'ol/layer/Tile.js';
import OlMap from 'ol/Map.js';
import View from 'ol/View.js';
import {drawLineChart} from './chart.js';
import {createElement, downloadBlob} from './dom.js';
import {createPlotLayer} from './plots.js';
import {openLayer, projection} from './web-map.js';

const CHART_HEIGHT = 190;
const MIN_CONTEXT_PIXELS = 12;
const getElement = (name) => document.getElementById(`review-${name}`);

/** `data` comes from report/sections/reference.py. `mapData` is null for a run without a map. */
export async function showReview(data, mapData) {
  const rows = [...getElement('list').children];
  const selects = rows.map((row) => row.querySelector('select'));
  let zoomToPlot = () => {};
  let selectedIndex = 0;
  const selectPlot = (index) => {
    selectedIndex = index;
    rows.forEach((row, rowIndex) => row.setAttribute('aria-current', rowIndex === index));
    drawSignature(data, data.features[index].properties);
    zoomToPlot(index);
  };
  rows.forEach((row, index) => {
    for (const type of ['click', 'focusin']) row.addEventListener(type, () => selectPlot(index));
  });
  enableDecisions(data, selects);
  selectPlot(0);
  if (mapData) {
    zoomToPlot = await createPlotMap(data, mapData);
    zoomToPlot(selectedIndex);
  }
}

function enableDecisions({features, colors, storageKey}, selects) {
  const showStatus = (text) => {
    getElement('status').textContent = text;
  };
  const countDecisions = () => {
    const count = selects.filter(({value}) => value).length;
    getElement('save').disabled = !count;
    showStatus(`${count} of ${selects.length} plots have a verdict.`);
  };
  // Storage throws where the browser blocks site data. The decisions then last until the page closes.
  const accessStorage = (operation) => {
    try {
      return operation(localStorage);
    } catch {
      showStatus('This browser does not store the verdicts. Save them before you close the page.');
    }
  };
  const storedDecisions = accessStorage((storage) => JSON.parse(storage.getItem(storageKey)));
  for (const [index, select] of selects.entries()) {
    const {label, verdict} = features[index].properties;
    const classes = Object.keys(colors).filter((name) => name !== label);
    // An earlier change of class is the plot's label by now, and keeping that label repeats the change.
    select.append(...classes.map((name) => new Option(`Change to ${name}`, name)));
    select.value = storedDecisions?.[index] ?? (verdict === label ? 'keep' : verdict);
    select.addEventListener('change', () => {
      countDecisions();
      accessStorage((storage) => storage.setItem(storageKey, JSON.stringify(selects.map(({value}) => value))));
    });
  }
  countDecisions();
  getElement('save').addEventListener('click', () => {
    const decidedFeatures = features
      .map(({geometry, properties: {id, label, original_label}}, index) => ({
        type: 'Feature',
        properties: {id, label, original_label, verdict: selects[index].value},
        geometry,
      }))
      .filter(({properties}) => properties.verdict);
    const text = JSON.stringify({type: 'FeatureCollection', features: decidedFeatures});
    downloadBlob(new Blob([text], {type: 'application/geo+json'}), 'review.geojson');
  });
}

function drawSignature({signatures, colors}, {id, label, likely_class: likelyClass, signature}) {
  if (!signatures) return;
  const lines = signatures.classes
    .filter((entry) => [label, likelyClass].includes(entry.label))
    .map((entry) => ({label: `Mean of ${entry.label}`, color: colors[entry.label], values: entry.mean}));
  if (signature) lines.push({label: `Plot ${id}, in ${signatures.layer}`, color: '#1c2420', values: signature, isDashed: true});
  const points = signatures.bands.map((band, x) => ({x, label: band}));
  drawLineChart(getElement('signature'), points, lines, CHART_HEIGHT);
}

/** Return a function that zooms to the plot of an index, and outlines it. */
async function createPlotMap({projectedPlots}, {imagery, layers, metres}) {
  const backdrop = new TileLayer();
  let hasFailedRequest = false;
  const openBackdrop = async () => {
    const {raster, source} = await openLayer(imagery ?? layers[0], metres);
    hasFailedRequest = raster.isIncomplete;
    source.on('tileloaderror', () => {
      hasFailedRequest = true;
      getElement('status').textContent = 'Part of the imagery could not be loaded. Select a plot to try again.';
    });
    backdrop.setSource(source);
    return raster;
  };
  const raster = await openBackdrop();
  const outlines = createPlotLayer(projectedPlots, projection, true);
  const plots = outlines.getSource().getFeatures();
  const map = new OlMap({
    target: getElement('map'),
    layers: [backdrop, outlines],
    controls: [new Zoom(), new ScaleLine()],
    interactions: defaultInteractions({onFocusOnly: true}),
    view: new View({projection, enableRotation: false, minResolution: raster.finest.resolution / 64}),
  });
  const plotsByIndex = new Map(plots.map((plot) => [plot.get('index'), plot]));
  map.on('rendercomplete', () => getElement('map').setAttribute('aria-busy', false));
  return (index) => {
    if (hasFailedRequest) openBackdrop();
    const plot = plotsByIndex.get(index);
    const extent = plot.getGeometry().getExtent();
    const margin = Math.max(Math.max(...getSize(extent)) / 3, MIN_CONTEXT_PIXELS * raster.finest.resolution);
    outlines.getSource().clear();
    outlines.getSource().addFeature(plot);
    getElement('map').setAttribute('aria-busy', true);
    map.getView().fit(buffer(extent, margin));
  };
}
