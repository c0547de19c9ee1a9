import type { ControlEvent } from '../core/events.js';
import { count, duration, instances, mebibytes, percent, rate } from '../telemetry/format.js';
import { changeEntry, controlEntry, describeOverride } from '../telemetry/log-entries.js';
import { distinct } from '../telemetry/problems.js';
import type { FleetReading } from './fleet-reader.js';
import { toneOf } from './policy-panels.js';
import { button, HOW_LONG, type Audience, type Panel, type Row } from './view.js';

const MOST_PROBLEMS = 3;
/** The same change on several instances, this close together, is one line. */
const TOGETHER_MS = 3000;
const MISSING = 'Redis is down, so this list may be incomplete.';
const HIDDEN = '(hidden)';

export function instancesPanel(reading: FleetReading, { isPublic }: Audience): Panel {
  const silent = reading.silent.map(({ id, name, lastSeenAt, hasReplied }): Row => {
    const cause = hasReplied
      ? 'It runs another release of this library, or its log says why it cannot report.'
      : `Last heard ${duration(Math.max(0, reading.at - lastSeenAt))} ago.`;
    return {
      key: id,
      tone: hasReplied ? 'warn' : 'bad',
      cells: [name, hasReplied ? 'unknown' : 'silent', '–', '–', '–'],
      notes: [`${cause} Its figures are not in the totals.`],
    };
  });
  const answering = reading.instances.map(({ id, name, startedAt, status, problems }): Row => {
    const { eventLoop, memory, stores, rateLimits, gates } = status;
    const wrong = distinct(problems).filter(({ severity }) => severity !== 'refusing');
    const state = wrong[0]?.severity === 'down' ? 'not ready' : wrong[0] ? 'degraded' : 'ready';
    const refused = [...rateLimits, ...gates].reduce(
      (sum, { rates }) => sum + (rates.refused ?? 0),
      0,
    );
    const loop = `${duration(eventLoop.delayMs)} late, ${percent(eventLoop.utilization)} busy`;
    const causes = stores.flatMap(({ store, reason }) =>
      reason && !isPublic ? `${store}: ${reason}` : [],
    );
    return {
      key: id,
      tone: toneOf(wrong),
      cells: [name, state, duration(Math.max(0, reading.at - startedAt)), rate(refused), loop],
      notes: [...wrong.slice(0, MOST_PROBLEMS).map(({ text }) => `${text}.`), ...causes],
      settings: `Heap ${mebibytes(memory.heapUsed, memory.heapLimit)}`,
    };
  });
  return {
    title: 'Instances',
    columns: ['Instance', 'State', 'Up for', 'Refused/s', 'Event loop'],
    rows: [...silent, ...answering],
    whenEmpty: '',
    notice: reading.isCutOff ? 'The other instances cannot be reached through Redis.' : undefined,
  };
}

export function clientsPanel({ clients }: FleetReading, { isPublic }: Audience): Panel {
  const rows = clients.map(({ policy, client, kind, count: refusals }): Row => {
    const ban = (field: string) =>
      button(
        'Ban',
        `Ban ${field} ${client} on every instance?`,
        { action: 'ban', [field]: client },
        [HOW_LONG],
      );
    return {
      key: `${policy}/${client}/${kind ?? 'other'}`,
      tone: 'none',
      cells: [client, kind ?? '–', policy, count(refusals)],
      actions: kind ? [ban(kind)] : [],
    };
  });
  return {
    title: 'Most refused clients',
    columns: ['Client', 'Kind', 'Policy', 'Refusals'],
    rows,
    whenEmpty: isPublic
      ? 'This page is public, so it lists no clients. Give the dashboard a guard to see them.'
      : 'No client has been refused in the last minutes.',
    actions: [
      button('Ban a client', 'Ban an address or a user on every instance?', { action: 'ban' }, [
        { name: 'address' },
        { name: 'user' },
        HOW_LONG,
      ]),
    ],
  };
}

export function controlsPanel(
  { overrides, bans, isCutOff }: FleetReading,
  { isPublic }: Audience,
): Panel {
  const authorNotes = ({ by, reason }: { by?: string; reason?: string }) =>
    isPublic ? [] : [[by && `By ${by}`, reason].filter(Boolean).join(': ')].filter(Boolean);
  const overrideRows = (overrides ?? []).map((override): Row => {
    const { id, changes, until } = override;
    const text = describeOverride(changes as NonNullable<ControlEvent['changes']>);
    return {
      key: id,
      tone: 'none',
      cells: [text, 'override', { at: until }],
      notes: authorNotes(override),
      actions: [button('Revert', `End the override of ${text}?`, { action: 'revert', target: id })],
    };
  });
  const banRows = (bans ?? []).map((ban, index): Row => {
    const [field, client = ''] = ban.address ? ['address', ban.address] : ['user', ban.user];
    return {
      key: isPublic ? `${index}` : `${field}/${client}`,
      tone: 'none',
      cells: [isPublic ? HIDDEN : client, `${field} ban`, { at: ban.until }],
      notes: authorNotes(ban),
      actions: [
        button('Unban', `Lift the ban on ${client}?`, { action: 'unban', [field]: client }),
      ],
    };
  });
  return {
    title: 'Overrides and bans',
    columns: ['In force', 'Kind', 'Until'],
    rows: [...overrideRows, ...banRows],
    whenEmpty: 'None is in force.',
    notice: isCutOff || !overrides || !bans ? MISSING : undefined,
  };
}

export function failedJobsPanel(
  { instances, durableFailedJobs, failedJobsOfAQueue }: FleetReading,
  { isPublic, showsAll }: Audience,
): Panel {
  const jobs = [
    ...(durableFailedJobs ?? []).map((job) => ({ ...job, instance: '' })),
    ...instances.flatMap(({ id, failedJobs }) =>
      failedJobs.map((job) => ({ ...job, instance: id })),
    ),
  ];
  // Each worker of a durable queue reports the same jobs.
  const distinct = new Map(jobs.map((job) => [`${job.queue}/${job.jobId}`, job]));
  const countOfQueue = new Map<string, number>();
  const rows = [...distinct.values()]
    .sort((a, b) => b.failedAt - a.failedAt)
    .filter(({ queue }) => {
      const place = (countOfQueue.get(queue) ?? 0) + 1;
      countOfQueue.set(queue, place);
      return place <= failedJobsOfAQueue;
    })
    .map(({ queue, jobId, failedAt, error, instance }, index): Row => {
      // Whoever knows a job's id may be able to read its result.
      if (isPublic)
        return { key: `${index}`, tone: 'none', cells: [queue, HIDDEN, { at: failedAt }] };
      const request = { action: 'retry-job', target: queue, jobId, instance };
      return {
        key: `${queue}/${jobId}`,
        tone: 'none',
        cells: [queue, jobId, { at: failedAt }],
        notes: [error],
        actions: [button('Retry', `Run job ${jobId} of queue ${queue} again?`, request)],
      };
    });
  const isCut = rows.length < distinct.size;
  const cutNotice = `Only the newest ${failedJobsOfAQueue} of each queue are listed, and there are more.`;
  return {
    title: 'Failed jobs',
    columns: ['Queue', 'Job', 'Failed at'],
    rows,
    whenEmpty: durableFailedJobs ? 'No failed job is kept.' : '',
    isCut: isCut && !showsAll,
    notice: !durableFailedJobs ? MISSING : isCut && showsAll ? cutNotice : undefined,
  };
}

export function timelinePanel(reading: FleetReading, { isPublic }: Audience): Panel {
  const changes: { at: number; text: string; seenBy?: Set<string> }[] = [];
  const reported = reading.instances.flatMap(({ id, changes }) =>
    changes.map((one) => ({ id, ...one })),
  );
  for (const { id, at, change } of reported.sort((a, b) => a.at - b.at)) {
    const text = changeEntry(
      isPublic && change.type === 'store' ? { ...change, reason: undefined } : change,
    ).message;
    const same = changes.findLast((earlier) => earlier.text === text);
    if (same && at - same.at < TOGETHER_MS) same.seenBy?.add(id);
    else changes.push({ at, text, seenBy: new Set([id]) });
  }
  for (const { at, ...event } of (reading.history ?? []).toReversed()) {
    changes.push({ at, text: controlEntry(isPublic ? publicPartOf(event) : event).message });
  }
  const rows = changes
    .sort((a, b) => a.at - b.at)
    .map(({ at, text, seenBy }, index, all): Row => {
      const twins = index - all.findIndex((other) => other.at === at);
      const where = seenBy && reading.instances.length > 1 ? ` (${instances(seenBy.size)})` : '';
      return { key: `${at}/${twins}`, tone: 'none', cells: [{ at }, text + where] };
    });
  return {
    title: 'Timeline',
    columns: ['When', 'Change'],
    rows: rows.reverse(),
    whenEmpty: 'Nothing has changed.',
    notice: reading.history ? undefined : MISSING,
  };
}

/** A policy's name and options are on the public page anyway. Clients, jobs and operators are not. */
function publicPartOf({ type, action, target, changes, durationMs }: ControlEvent): ControlEvent {
  const namesPolicy = ['force-open', 'reset', 'pause', 'resume'].includes(action);
  return { type, action, target: namesPolicy ? target : HIDDEN, changes, durationMs };
}
