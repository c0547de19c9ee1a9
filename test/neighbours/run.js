// Gets the packages that users put beside us, then hands its arguments to Jest.
import { installPackages } from '../../scripts/lib/install.js';
import { node } from '../../scripts/lib/run.js';

installPackages('test/neighbours');
node(['scripts/test.js', '--config=test/neighbours/jest.config.js', ...process.argv.slice(2)], {
  stdio: 'inherit',
});
