// Starts the sample on loopback and rehearses each kind of trouble against it.
import { clientOf } from './drill/client.js';
import { STEPS } from './drill/steps.js';
import { buildSample } from './lib/compile.js';
import { installPackages } from './lib/install.js';
import { startSample } from './lib/sample-process.js';

installPackages();
// The drill plays the proxy, which lets one machine be several clients.
const sample = await startSample([buildSample()], { TRUST_PROXY: 'loopback' });
process.on('exit', () => void sample.stop());
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));
console.log(`The sample is at ${sample.url}. Watch ${sample.url}/dashboard`);

let failed = 0;
for (const [index, [title, rehearse]] of Object.entries(STEPS).entries()) {
  console.log(`\n[${index + 1}/${Object.keys(STEPS).length}] ${title}`);
  try {
    await rehearse(clientOf(sample.url, `127.0.1.${index + 1}`), (line) =>
      console.log(`  ${line}`),
    );
    console.log('  PASS');
  } catch (error) {
    failed++;
    console.log(`  FAIL: ${error.message}`);
  }
}

await sample.stop('SIGINT');
console.log(`\n${Object.keys(STEPS).length - failed} passed, ${failed} failed`);
process.exitCode = failed > 0 ? 1 : 0;
