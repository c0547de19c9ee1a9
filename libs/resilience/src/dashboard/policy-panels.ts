import { WORRYING_SHARE, worstFirst, type Problem, type Severity } from '../telemetry/problems.js';
import {
  subjectOf,
  type CircuitStatus,
  type QueueStatus,
  type Section,
  type Status,
  type UrlStatus,
} from '../telemetry/status.js';
import { addActivities, failingShare, type Activity } from '../telemetry/trend.js';
import { mergeSeries, type ChartName } from './charts.js';
import type { FleetReading, InstanceReport } from './fleet-reader.js';
import { count, duration, outOf, percent, rate, VARIES } from '../telemetry/format.js';
import type { PolicyOptions } from './policy-options.js';
import {
  button,
  HOW_LONG,
  type Action,
  type Audience,
  type Panel,
  type Row,
  type Tone,
} from './view.js';

/** One policy, over the instances that have it. */
interface FleetPolicy<One> extends Activity {
  readonly name: string;
  readonly each: readonly One[];
  readonly problems: readonly Problem[];
  /** One of the instances. */
  readonly instance: InstanceReport;
}

type RowParts = Pick<Row, 'cells' | 'notes' | 'actions'>;

const OPEN_REASONS: Partial<Record<string, string>> = {
  'failure-rate': 'too large a share of its calls failed',
  'consecutive-failures': 'too many calls failed in a row',
  'slow-calls': 'too many calls were slow',
  'probe-failed': 'a probe failed',
  'probe-slow': 'a probe was slow',
  manual: 'an operator opened it',
  fleet: 'another instance opened it',
};

const URL_STATES: Record<UrlStatus['state'], { tone: Tone; note: string }> = {
  healthy: { tone: 'ok', note: '' },
  ejected: {
    tone: 'warn',
    note: 'It is left out for a while: it is much slower than its peers, or fails more.',
  },
  'half-open': { tone: 'warn', note: 'Its circuit awaits a call to probe with.' },
  open: { tone: 'bad', note: 'Its circuit is open.' },
};

const TONES: Record<Severity, Tone> = {
  refusing: 'warn',
  degraded: 'warn',
  failing: 'bad',
  down: 'bad',
};

/** Rows and the headline both get their tone here, so that they cannot disagree. */
export function toneOf(problems: readonly Pick<Problem, 'severity'>[]): Tone {
  const [worst] = problems.toSorted(worstFirst);
  return worst ? TONES[worst.severity] : 'ok';
}

function rowsOf<Key extends Section>(
  { instances }: FleetReading,
  section: Key,
  describe: (policy: FleetPolicy<Status[Key][number]>) => RowParts,
): Row[] {
  const byName = new Map<string, { each: Status[Key][number][]; instance: InstanceReport }>();
  for (const instance of instances) {
    for (const policy of instance.status[section]) {
      const group = byName.get(policy.name) ?? { each: [], instance };
      byName.set(policy.name, group);
      group.each.push(policy);
    }
  }
  const problems = instances.flatMap(({ problems }) => problems);
  return Array.from(byName, ([name, { each, instance }]) => {
    const key = subjectOf(section, name);
    const own = problems.filter(({ subject }) => subject === key);
    const {
      cells,
      notes = [],
      actions = [],
    } = describe({ name, each, instance, problems: own, ...addActivities(each) });
    const variants = new Set(instances.flatMap(({ options }) => options[key]?.summary ?? []));
    const options = instance.options[key];
    const warnings = variants.size > 1 ? ['Its settings differ between instances.'] : [];
    return {
      key,
      tone: toneOf(own),
      cells: [name, ...cells],
      notes: [...notes, ...warnings],
      settings: options?.summary,
      actions: options ? [...actions, overrideButton(section, name, options, warnings)] : actions,
    };
  }).sort((a, b) => a.key.localeCompare(b.key));
}

function overrideButton(
  kind: Section,
  target: string,
  { live }: PolicyOptions,
  warnings: readonly string[],
): Action {
  const fields = Object.entries(live).map(([name, current]) => ({ name, current }));
  const flattened = fields.flatMap(({ name, current }) => {
    if (current === 'adaptive') return `${name} adapts by itself today. A number here fixes it.`;
    if (current !== VARIES) return [];
    return `${name} varies today: a function works it out, as by plan. A number here replaces it for everyone.`;
  });
  const question = `Override ${target} on every instance?`;
  return {
    ...button('Override', question, { action: 'override', kind, target }, [...fields, HOW_LONG]),
    warnings: [...flattened, ...warnings],
  };
}

function chartOf({ instances }: FleetReading, name: ChartName, title: string) {
  const durable = instances.flatMap(({ status }) => status.queues.filter(({ durable }) => durable));
  const isFleetWide = (line: string) =>
    name === 'waiting' && durable.some(({ name }) => name === line);
  return {
    title,
    series: mergeSeries(
      instances.flatMap(({ charts }) => charts[name]),
      isFleetWide,
    ),
  };
}

function failingCell({ latest }: Activity): string {
  return latest.calls ? percent(failingShare(latest)) : '–';
}

function timeoutNotes({ totals: { timeouts } }: Activity): string[] {
  return timeouts ? [`Calls that timed out: ${count(timeouts)}.`] : [];
}

/** `badStates` come worst first. The text says on how many instances, unless it is on all. */
function worstState<One extends { readonly state: string }>(
  each: readonly One[],
  badStates: readonly One['state'][],
): { worst: readonly One[]; text: string } {
  const groups = badStates.map((state) => each.filter((one) => one.state === state));
  const worst = groups.find((group) => group.length > 0) ?? each;
  const where = worst.length < each.length ? ` on ${outOf(worst.length, each.length)}` : '';
  return { worst, text: (worst[0]?.state ?? '') + where };
}

export function upstreamsPanel({ instances }: FleetReading, { isPublic }: Audience): Panel {
  const byUrl = new Map<string, { name: string; url: string; each: UrlStatus[] }>();
  for (const { name, urls } of instances.flatMap(({ status }) => status.upstreams)) {
    for (const one of urls) {
      const key = subjectOf('upstreams', `${name}/${one.url}`);
      const group = byUrl.get(key) ?? { name, url: one.url, each: [] };
      byUrl.set(key, group);
      group.each.push(one);
    }
  }
  const rows = Array.from(byUrl, ([key, { name, url, each }], index): Row => {
    const { worst, text } = worstState(each, ['open', 'ejected', 'half-open']);
    const { tone, note } = URL_STATES[worst[0]?.state ?? 'healthy'];
    const activity = addActivities(each);
    const latencyMs = Math.max(...each.map((one) => one.latencyMs));
    const isAiling =
      failingShare(activity.latest) >= WORRYING_SHARE.Upstream || !!activity.rates.refused;
    return {
      key: isPublic ? `upstreams/${index}` : key,
      tone: tone === 'ok' && isAiling ? 'warn' : tone,
      cells: [
        name,
        text,
        rate(activity.rates.calls),
        failingCell(activity),
        latencyMs ? duration(latencyMs) : '–',
        count(each.reduce((sum, { running }) => sum + running, 0)),
        count(activity.totals.refused),
      ],
      notes: [isPublic ? '' : url, note].filter(Boolean),
    };
  });
  return {
    title: 'Upstreams',
    columns: ['Upstream', 'State', 'Calls/s', 'Failing', 'Median time', 'Running', 'It refused'],
    rows,
    whenEmpty: '',
  };
}

export function rateLimitsPanel(reading: FleetReading): Panel {
  const limits = rowsOf(reading, 'rateLimits', ({ name, instance, rates, totals }) => ({
    cells: [
      instance.quotas[name] ?? '',
      rate(rates.calls),
      rate(rates.refused),
      count(totals.refused),
    ],
    notes: totals.shadowRefused
      ? [`In shadow it would have refused ${count(totals.shadowRefused)}.`]
      : [],
  }));
  const gates = rowsOf(reading, 'gates', ({ rates, totals }) => ({
    cells: ['–', '–', rate(rates.refused), count(totals.refused)],
  }));
  return {
    title: 'Rate limits',
    columns: ['Policy', 'Limit', 'Allowed/s', 'Refused/s', 'Refused'],
    rows: [...limits, ...gates],
    whenEmpty: 'There are no rate limits.',
    chart: chartOf(reading, 'refused', 'Refusals a second'),
  };
}

export function circuitsPanel(reading: FleetReading, { isPublic }: Audience): Panel {
  const rows = rowsOf(reading, 'circuits', (circuit) => {
    const { name: target, each, rates, totals } = circuit;
    const { worst, text } = worstState(each, ['open', 'half-open']);
    const failing = each.find(({ state, latest }) => state !== 'closed' || latest.failures);
    const error = !isPublic && failing?.lastError;
    const meanTime = rates.calls ? duration((rates.spentMs ?? 0) / rates.calls) : '–';
    return {
      cells: [text, rate(rates.calls), failingCell(circuit), meanTime, count(totals.refused)],
      notes: [
        ...stateNotes(worst),
        ...(error ? [`Last error: ${error}`] : []),
        ...timeoutNotes(circuit),
      ],
      actions: [
        button(
          'Open',
          `Open circuit ${target} on every instance? It refuses all calls until it is reset.`,
          { action: 'force-open', target },
        ),
        button('Reset', `Close circuit ${target} on every instance?`, { action: 'reset', target }),
      ],
    };
  });
  return {
    title: 'Circuits',
    columns: ['Circuit', 'State', 'Calls/s', 'Failing', 'Mean time', 'Refused'],
    rows,
    whenEmpty: 'There are no circuits.',
    chart: chartOf(reading, 'failed', 'Failed and refused calls a second'),
  };
}

/** Of the instances in the worst state, it tells of the one that will probe first. */
function stateNotes(circuits: readonly CircuitStatus[]): string[] {
  const [first] = circuits.toSorted((a, b) => (a.probeInMs ?? 0) - (b.probeInMs ?? 0));
  if (!first || first.state === 'closed') return [];
  const { state, reason = '', probeInMs = 0, forced, paused, circuits: keys } = first;
  const allKeys = keys.closed + keys.open + keys['half-open'];
  const share = allKeys > 1 ? [`Keys that are ${state}: ${outOf(keys[state], allKeys)}.`] : [];
  const wait = duration(Math.ceil(probeInMs / 1000) * 1000);
  if (paused) return [`The dependency asked for a pause, which ends in ${wait}.`, ...share];
  const next =
    state === 'half-open'
      ? 'It awaits a call to probe with.'
      : forced
        ? 'It stays open until it is reset.'
        : `It will probe in ${wait}.`;
  return [`It opened because ${OPEN_REASONS[reason] ?? reason}. ${next}`, ...share];
}

export function queuesPanel(reading: FleetReading): Panel {
  const rows = rowsOf(reading, 'queues', (queue) => {
    const { name: target, each, rates, totals, problems } = queue;
    const some = (flag: 'durable' | 'shared' | 'paused' | 'stale') => each.some((one) => one[flag]);
    const current = each.filter(({ stale }) => !stale);
    /** A figure that each instance knows for the whole fleet is not added up. */
    const total = (figure: QueueFigure, isFleetWide = some('durable')) => {
      const values = (isFleetWide && current.length > 0 ? current : each).map((one) => one[figure]);
      return isFleetWide ? Math.max(...values) : values.reduce((a, b) => a + b);
    };
    const isKeyed = each.some(({ keys }) => keys !== undefined);
    const waiting = isKeyed ? count(total('depth')) : outOf(total('depth'), total('maxDepth'));
    const running =
      isKeyed || some('durable')
        ? count(total('running'))
        : outOf(total('running'), total('concurrency', some('shared')));
    const states = new Set(problems.map(({ text }) => `${text}.`));
    return {
      cells: [
        waiting,
        duration(total('oldestAgeMs', true)),
        running,
        rate(rates.calls),
        failingCell(queue),
        count(totals.refused),
      ],
      notes: [
        ...states,
        ...(current.length === 0
          ? ['Frozen: Redis is down, and these are the last figures read.']
          : []),
        ...(total('deferred') > 0 ? [`Deferred: ${count(total('deferred'))}.`] : []),
        ...(total('delayed') > 0 ? [`Waiting for their time: ${count(total('delayed'))}.`] : []),
        ...timeoutNotes(queue),
      ],
      actions: [
        some('paused')
          ? button('Resume', `Resume queue ${target} on every instance?`, {
              action: 'resume',
              target,
            })
          : button(
              'Pause',
              `Pause queue ${target} on every instance? No call starts until it is resumed.`,
              { action: 'pause', target },
            ),
      ],
    };
  });
  return {
    title: 'Queues',
    columns: ['Queue', 'Waiting', 'Oldest', 'Running', 'Ended/s', 'Failing', 'Shed'],
    rows,
    whenEmpty: 'There are no queues.',
    chart: chartOf(reading, 'waiting', 'Calls waiting'),
  };
}

type QueueFigure = keyof Pick<
  QueueStatus,
  'depth' | 'maxDepth' | 'deferred' | 'delayed' | 'running' | 'concurrency' | 'oldestAgeMs'
>;

export function retriesPanel(reading: FleetReading): Panel {
  return {
    title: 'Retries',
    columns: ['Policy', 'Calls/s', 'Retries/s', 'Retries', 'Withheld'],
    rows: rowsOf(reading, 'retries', ({ rates, totals }) => ({
      cells: [
        rate(rates.calls),
        rate(rates.retries),
        count(totals.retries),
        count(totals.retriesWithheld),
      ],
    })),
    whenEmpty: '',
  };
}
