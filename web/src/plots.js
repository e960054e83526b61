// Outlines over the map: reference plots, and the areas of a sparse mosaic.
import {getCenter, getSize} from 'ol/extent.js';
import Feature from 'ol/Feature.js';
import GeoJSON from 'ol/format/GeoJSON.js';
import Point from 'ol/geom/Point.js';
import VectorLayer from 'ol/layer/Vector.js';
import VectorSource from 'ol/source/Vector.js';
import {Circle, Fill, Stroke, Style} from 'ol/style.js';

const RING_RADIUS = 8;

/** The coordinates are the view's already. */
export function createPlotLayer(plots, projection, isHighlighted = false) {
  const features = new GeoJSON({dataProjection: projection}).readFeatures(plots);
  const createOutlineStyle = (color, width) => {
    const stroke = new Stroke({color, width});
    // An invisible fill lets a click inside an outline find it.
    const fill = new Fill({color: 'transparent'});
    return new Style({stroke, fill, image: new Circle({radius: 4, stroke, fill})});
  };
  const style = isHighlighted
    ? [createOutlineStyle('#1c2420', 4), createOutlineStyle('#ffe600', 2)]
    : [createOutlineStyle('rgba(255, 255, 255, 0.85)', 2.6), createOutlineStyle('#1c2420', 1)];
  return new VectorLayer({source: new VectorSource({features}), style, className: 'plots'});
}

/** Rings around the `extents` of a sparse mosaic, shown while the areas themselves are too small to find. */
export function createAreaLayer(extents) {
  const features = extents.map((extent) => new Feature({geometry: new Point(getCenter(extent)), side: Math.max(...getSize(extent))}));
  const ring = new Style({image: new Circle({radius: RING_RADIUS, stroke: new Stroke({color: '#24654a', width: 2})})});
  const style = (feature, resolution) => (feature.get('side') / resolution < RING_RADIUS ? ring : null);
  return new VectorLayer({source: new VectorSource({features}), style, className: 'areas'});
}
