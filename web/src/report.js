import 'ol/ol.css';
import './report.css';
import {enablePrinting} from './printing.js';
import {showReview} from './review.js';
import {enableSaving} from './saving.js';
import {showMap} from './web-map.js';

const readData = (id) => JSON.parse(document.getElementById(id)?.textContent ?? 'null');
const [mapData, reviewData] = [readData('map-data'), readData('review-data')];

enableSaving();
enablePrinting();
if (mapData) showMap(mapData);
if (reviewData) showReview(reviewData, mapData);
