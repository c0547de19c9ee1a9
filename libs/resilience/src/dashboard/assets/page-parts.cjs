// The package's build replaces this file with the texts that it gives, so that a bundled app has no
// file to find. It is CommonJS because both builds can import that.
const { readFileSync } = require('node:fs');
const { dirname, join } = require('node:path');

// htm offers its build for a script tag under no condition that Node resolves.
const preact = join(dirname(require.resolve('htm/preact')), 'standalone.umd.js');

/** A browser hashes the text after it has turned CRLF into LF. */
const read = (...files) =>
  files
    .map((file) => readFileSync(require.resolve(file), 'utf8'))
    .join('\n')
    .replaceAll('\r\n', '\n');

exports.html = read('./page.html');
exports.script = read('uplot/dist/uPlot.iife.min.js', preact, './page.js');
exports.style = read('uplot/dist/uPlot.min.css', './page.css');
