// Has promtool test the alert rules, and parse every query of the Grafana dashboard.
import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

function promtool(...args) {
  const { error, status } = spawnSync(process.env.PROMTOOL ?? 'promtool', args, {
    stdio: 'inherit',
  });
  if (error) console.error(`${error.message}. Install Prometheus's promtool, or set PROMTOOL.`);
  if (status !== 0) process.exitCode = 1;
}

promtool('test', 'rules', 'monitoring/alerts.test.yml');

const { panels } = JSON.parse(readFileSync('monitoring/grafana-dashboard.json', 'utf8'));
const rules = panels
  .flatMap(({ targets = [] }) => targets)
  .map(({ expr }, index) => ({
    record: `query_${index}`,
    expr: expr.replaceAll('$__rate_interval', '5m'),
  }));
const folder = mkdtempSync(join(tmpdir(), 'breakwater-queries-'));
const file = join(folder, 'grafana-queries.json');
writeFileSync(file, JSON.stringify({ groups: [{ name: 'grafana', rules }] }));
promtool('check', 'rules', file);
rmSync(folder, { recursive: true });
