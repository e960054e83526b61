// Bundles the report's script and styles into the Python package, with the licences of all that went in.
import {readdirSync, readFileSync, writeFileSync} from 'node:fs';
import {build} from 'esbuild';

const assets = '../processing/quadrat/report/assets';

// Quadrat writes DEFLATE and WebP. The other decoders would triple the size of every report.
const withoutUnusedDecoders = {
  name: 'without-unused-decoders',
  setup(bundler) {
    const filter = /geotiff[\\/]dist-module[\\/](compression[\\/](lerc|zstd|jpeg|lzw|packbits)|worker[\\/]\w+)\.js$/;
    bundler.onLoad({filter}, () => ({contents: 'export default null; export const zstd = null, create = null;'}));
  },
};

const {metafile} = await build({
  entryPoints: ['src/report.js', 'src/history.js'],
  outdir: assets,
  bundle: true,
  minify: true,
  target: 'es2022',
  legalComments: 'none',
  plugins: [withoutUnusedDecoders],
  metafile: true,
});

const bundled = Object.values(metafile.outputs).flatMap(({inputs}) =>
  Object.keys(inputs).filter((file) => inputs[file].bytesInOutput),
);
const packages = new Set(bundled.flatMap((file) => file.match(/^node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []));
const notices = [...packages].sort().map((folder) => {
  const {name, version, license} = JSON.parse(readFileSync(`${folder}/package.json`, 'utf8'));
  const files = readdirSync(folder).filter((file) => /^licen[cs]e/i.test(file));
  const texts = files.map((file) => readFileSync(`${folder}/${file}`, 'utf8').trim());
  return [`${name} ${version} (${license})`, ...texts].join('\n\n');
});
writeFileSync(`${assets}/licences.txt`, `${notices.join(`\n\n${'-'.repeat(72)}\n\n`)}\n`);

// The manual's search needs this shim to run from disk.
const shimFiles = ['LICENSE', 'shim/index.js'];
const [shimLicence, shim] = shimFiles.map((file) => readFileSync(`node_modules/iframe-worker/${file}`, 'utf8').trim());
writeFileSync('../docs/assets/iframe-worker.js', `/*! iframe-worker\n${shimLicence}\n*/\n${shim}\n`);
