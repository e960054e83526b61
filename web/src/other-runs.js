// The other runs of the same name, as comparisons for the web map.
import {isServed, readJson} from './http.js';
import {listMappedRuns} from './runs.js';

/** Newest first, each with a function that returns its map as a layer of the page's data, by `ramp` if set. */
export async function listOtherRuns(ramp) {
  if (!isServed) return [];
  const currentUrl = new URL('item.json', location.href);
  const runs = await listMappedRuns(new URL('../collection.json', location.href)).catch(() => []);
  return runs
    .filter(({url}) => url.href !== currentUrl.href)
    .map((run) => ({title: run.title, describe: async () => describeRun(run, await readJson(currentUrl), ramp)}))
    .reverse();
}

function describeRun({url, assets, properties}, currentItem, ramp) {
  if (['proj:code', 'proj:wkt2'].some((key) => properties[key] !== currentItem.properties[key])) {
    throw new Error('That run is in another coordinate system, so it cannot be laid over this one.');
  }
  if (properties['quadrat:target'] !== currentItem.properties['quadrat:target']) {
    throw new Error('That run has another target, so its map cannot be compared with this one.');
  }
  return {
    href: new URL(assets.map.href, url).href,
    transform: properties['proj:transform'],
    shape: properties['proj:shape'],
    ramp,
    legend: assets.map['classification:classes']?.map(({value, title, color_hint}) => ({
      values: [value, value],
      label: title,
      color: `#${color_hint}`,
    })),
  };
}
