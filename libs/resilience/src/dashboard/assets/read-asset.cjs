// CommonJS in both builds, since ES modules and CommonJS share no way to find a file.
const { readFileSync } = require('node:fs');

exports.readAsset = (specifier) => readFileSync(require.resolve(specifier), 'utf8');
