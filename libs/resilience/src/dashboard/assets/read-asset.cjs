// CommonJS in both builds, since ES modules and CommonJS share no way to find a file.
const { readFileSync } = require('node:fs');
const { dirname, join } = require('node:path');

// htm offers its build for a script tag under no condition that Node resolves.
const preact = join(dirname(require.resolve('htm/preact')), 'standalone.umd.js');

exports.readAsset = (specifier) =>
  readFileSync(specifier === 'htm/preact/standalone' ? preact : require.resolve(specifier), 'utf8');
