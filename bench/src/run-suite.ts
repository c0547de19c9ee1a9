import 'reflect-metadata';
import type { Suite } from './compare.js';

const { default: suite } = (await import(`./suites/${process.argv[2]}.js`)) as { default: Suite };
for await (const row of suite()) process.send?.(row);
process.disconnect();
