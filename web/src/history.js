// The page of a recipe name: its latest map, the earlier ones, and hectares over time.
import './report.css';
import {drawLineChart} from './chart.js';
import {createElement} from './dom.js';
import {isServed, readJson} from './http.js';
import {listMappedRuns} from './runs.js';

const CHART_HEIGHT = 320;
// The frame's height follows its content, so the map's height must not follow the frame's.
const MAP_ONLY_STYLE = `header, nav, footer, h2, section:not(#map) {display: none}
  main, section {padding: 0; border: 0} .stage {height: min(31rem, 100vw)}`;
const getElement = (name) => document.getElementById(`history-${name}`);

async function showHistory() {
  if (!isServed) throw new Error('A browser reads the runs only from a web server or a bucket.');
  const [latest, runs] = await Promise.all([
    readJson('latest.json'),
    listMappedRuns(new URL('collection.json', location.href)),
  ]);
  if (!runs.length) throw new Error('No run has a map.');
  const select = getElement('run');
  select.append(...runs.map(({id, title}) => new Option(id === latest.run ? `${title} (latest)` : title, id)));
  const selectRun = (index) => {
    select.selectedIndex = index;
    getElement('previous').disabled = index === 0;
    getElement('next').disabled = index === runs.length - 1;
    getElement('report').href = new URL('report.html', runs[index].url);
    getElement('map').contentWindow.location.replace(getElement('report').href);
  };
  select.addEventListener('change', () => selectRun(select.selectedIndex));
  getElement('previous').addEventListener('click', () => selectRun(select.selectedIndex - 1));
  getElement('next').addEventListener('click', () => selectRun(select.selectedIndex + 1));
  getElement('map').addEventListener('load', cropFrameToMap);
  const latestRun = runs.find(({id}) => id === latest.run) ?? runs.at(-1);
  selectRun(runs.indexOf(latestRun));
  await showHectares(runs, latestRun);
}

function cropFrameToMap({target: frame}) {
  const {head, body} = frame.contentDocument;
  head.append(createElement('style', {}, MAP_ONLY_STYLE));
  const observer = new frame.contentWindow.ResizeObserver(() => {
    frame.style.height = `${body.offsetHeight + 24}px`;
  });
  observer.observe(body);
}

async function showHectares(runs, latestRun) {
  const describeGrid = ({properties}) => String([properties['proj:shape'], properties['proj:transform']]);
  const comparableRuns = runs.filter(
    (run) => run.assets.map['classification:classes'] && describeGrid(run) === describeGrid(latestRun),
  );
  // Of several runs of one period, the chart has the latest map, or else the last published.
  const runsByTime = new Map([...comparableRuns, ...(comparableRuns.includes(latestRun) ? [latestRun] : [])].map((run) => [run.time, run]));
  if (runsByTime.size < 2) return;
  const chartedRuns = [...runsByTime.values()];
  const documents = await Promise.all(chartedRuns.map(({url}) => readJson(new URL('maps.json', url))));
  const classes = chartedRuns.flatMap(({assets}) => assets.map['classification:classes']);
  const lines = [...new Map(classes.map(({title, color_hint}) => [title, `#${color_hint}`]))].map(([label, color]) => ({
    label,
    color,
    values: documents.map(({maps}) => maps[0].classes.find((entry) => entry.label === label)?.hectares ?? null),
  }));
  const points = chartedRuns.map(({time}) => ({x: time, label: new Date(time).toISOString().slice(0, 10)}));
  getElement('hectares').hidden = false;
  const drawChart = () => drawLineChart(getElement('chart'), points, lines, CHART_HEIGHT);
  addEventListener('resize', drawChart);
  drawChart();
}

showHistory().catch((error) => {
  Object.assign(getElement('status'), {hidden: false, textContent: `The runs could not be shown. ${error.message}`});
});
