// The runs of one recipe name, from its STAC collection.
import {MissingFileError, readJson} from './http.js';

const MAX_RUNS = 500;

/** Return the Items that have a map, oldest period first, each with its `url`, `time` and a distinct `title`. */
export async function listMappedRuns(collectionUrl) {
  const {links} = await readJson(collectionUrl);
  const urls = links.filter(({rel}) => rel === 'item').map(({href}) => new URL(href, collectionUrl));
  const runs = (await Promise.all(urls.slice(-MAX_RUNS).map(readRun))).filter((run) => run?.assets.map);
  const runsByTitle = Map.groupBy(runs, ({title}) => title);
  return runs
    .map((run) => (runsByTitle.get(run.title).length > 1 ? {...run, title: `${run.title} (${run.id.slice(-10)})`} : run))
    .sort((first, second) => first.time - second.time);
}

async function readRun(url) {
  try {
    const item = await readJson(url);
    const {created, end_datetime: end, 'quadrat:period': period, 'quadrat:predicted_from': source} = item.properties;
    const dates = period ? period.replace('/', ' to ') : `Published ${created.slice(0, 16).replace('T', ' ')}`;
    const id = decodeURIComponent(url.pathname.split('/').at(-2));
    return {...item, id, url, time: Date.parse(end ?? created), title: source ? `${dates}, prediction` : dates};
  } catch (error) {
    // The collection still links to a run whose directory was deleted.
    if (error instanceof MissingFileError) return null;
    throw error;
  }
}
