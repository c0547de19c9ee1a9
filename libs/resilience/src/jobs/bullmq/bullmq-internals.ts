// All that this library relies on that BullMQ does not document: the names and types of its keys,
// the names of a job's fields, the arguments of its scripts, and when it copies a connection.
// Exact depth needs our count and BullMQ's add in one step, so our scripts call its own as functions.
// `trial.ts` checks all this at boot, and it is tested on each supported version.
import { EventEmitter } from 'node:events';
import type { IRedisClient, Job, Queue, QueueOptions, Worker } from 'bullmq';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { RedisClient } from '../../redis/redis-clients.js';

/** Lua that reads the queue at `KEYS[1]`, and holds the one count of its depth. */
export const BULLMQ_READS = `
local call, base = redis.call, KEYS[1]
local WAIT, PRIORITIZED, DELAYED = base .. 'wait', base .. 'prioritized', base .. 'delayed'
local PARENTS, ACTIVE, META = base .. 'waiting-children', base .. 'active', base .. 'meta'
-- BullMQ 5 keeps a paused queue's jobs here.
local PAUSED = base .. 'paused'
-- Fields of a job's hash.
local NAME, DATA, PRIORITY, ADDED_AT, STARTS = 'name', 'data', 'priority', 'timestamp', 'ats'
local ENDED_AT, RESULT, REASON = 'finishedOn', 'returnvalue', 'failedReason'
local ATTEMPTS_ENDED, PROGRESS = 'atm', 'progress'
-- A prioritized job's score is its priority times this, and then its turn.
local PRIORITY_SPAN = 0x100000000
-- A delayed job's score is its due time times this, and then its turn.
local DELAY_SPAN = 0x1000

local function countInLine() return call('LLEN', WAIT) + call('ZCARD', PRIORITIZED) end
local function countDelayed() return call('ZCARD', DELAYED) end
local function countDueBy(time) return call('ZCOUNT', DELAYED, 0, (time + 1) * DELAY_SPAN - 1) end
local function countWaiting()
  return countInLine() + countDelayed() + call('LLEN', PAUSED) + call('ZCARD', PARENTS)
end

-- When a delayed job is due. It gives nothing for any other job.
local function dueTimeOf(id)
  local score = call('ZSCORE', DELAYED, id)
  return score and math.floor(score / DELAY_SPAN)
end

local function countActive() return call('LLEN', ACTIVE) end
local function isRunning(id) return call('EXISTS', base .. id .. ':lock') == 1 end
local function lastPrioritized() return unpack(call('ZRANGE', PRIORITIZED, -1, -1, 'WITHSCORES')) end
local function pausedAndConcurrency() return unpack(call('HMGET', META, 'paused', 'concurrency')) end
local function countEverAdded() return tonumber(call('GET', base .. 'id')) or 0 end
local function firstsInLine() return call('LINDEX', WAIT, -1), call('ZRANGE', PRIORITIZED, 0, 0)[1] end

-- The state is 'completed' or 'failed'.
local function countFinished(state, by) return call('ZCOUNT', base .. state, 0, by) end
local function isFinishedAs(state, id) return call('ZSCORE', base .. state, id) end
local function latestFinished(state, most) return call('ZREVRANGE', base .. state, 0, most - 1) end
-- Each id is followed by its time.
local function oldestFinished(state, most) return call('ZRANGE', base .. state, 0, most - 1, 'WITHSCORES') end

-- The first argument of an add script.
local function describeJob(id, name, timestamp) return cmsgpack.pack({ base, id, name, timestamp }) end

-- The keys by which an add script knows a duplicate: that of the job's id, and its deduplication key.
local function identitiesOf(description)
  local job, keys = cmsgpack.unpack(description), {}
  if job[2] ~= '' then table.insert(keys, base .. job[2]) end
  if job[9] then table.insert(keys, job[9]) end
  return keys
end
`;

/** Our only writes to BullMQ's keys. None of its scripts can make them, for the reason at each. */
export const BULLMQ_WRITES = `
-- As Queue.setGlobalConcurrency, which has no script. Gives way to an earlier value if told to.
local function setConcurrency(concurrency, ifUnset)
  call(ifUnset and 'HSETNX' or 'HSET', META, 'concurrency', concurrency)
end

-- A job that comes back takes a new number, as if it had just been added.
local function countOneMoreAdded() return call('INCR', base .. 'id') end

-- BullMQ has no state for a job that waits outside the depth. \`from\` is the end to search a list from.
local function takeOutOfLine(id, from)
  return call('ZREM', PRIORITIZED, id) == 1 or call('ZREM', DELAYED, id) == 1
    or call('LREM', WAIT, from, id) == 1 or call('LREM', PAUSED, from, id) == 1
end

-- It puts a job only first or last of its priority, and tenants' turns fall between.
local function putInLine(id, score)
  if score then call('ZADD', PRIORITIZED, score, id) else call('LPUSH', WAIT, id) end
end

-- Moves the plain list to just before this score. Job.changePriority would mix it with later turns.
local function prioritizeAll(score)
  for _, list in ipairs({ WAIT, PAUSED }) do
    local ids = call('LRANGE', list, 0, -1)
    for i, id in ipairs(ids) do putInLine(id, score - i / (#ids + 1)) end
    call('DEL', list)
  end
end

-- It fails only a job that has a slot, and a full queue has none to give.
local function failUnstarted(id, reason, score)
  call('HSET', base .. id, REASON, reason, ENDED_AT, now)
  call('ZADD', base .. 'failed', score, id)
  call('XADD', base .. 'events', '*', 'event', 'failed', 'jobId', id, REASON, reason, 'prev', 'waiting')
end

-- It orders results by each worker's clock, and those of one millisecond by their random ids.
local function setEndTime(state, id, time) call('ZADD', base .. state, 'XX', time, id) end

-- Its events hold results too, and it trims them only by number. Gives whether any are left.
local function forgetEventsBefore(time)
  call('XTRIM', base .. 'events', 'MINID', math.max(time, 0))
  return call('XLEN', base .. 'events') > 0
end
`;

/** One of these keys exists while a queue has jobs to run or running. */
export function signsOfJobs(base: string): string[] {
  return ['wait', 'prioritized', 'delayed', 'active'].map((key) => base + key);
}

/** Each add script, a job's options that lead to it, and the key in which it must put the job. */
const ADD_SCRIPTS = [
  { name: 'addStandardJob', options: {}, key: 'wait' },
  { name: 'addPrioritizedJob', options: { priority: 1 }, key: 'prioritized' },
  { name: 'addDelayedJob', options: { delay: 1 }, key: 'delayed' },
];
const ADD_ARGUMENTS = 3;

/** One call of an add script. */
export type AddCall = [script: string, description: Buffer, data: string, options: Buffer];

type QueueClass = new (name: string, options: QueueOptions) => Queue;

/** A command's name is a script's, a colon and BullMQ's version. */
function addScriptOf(command: string): string | undefined {
  return ADD_SCRIPTS.find(({ name }) => command.startsWith(`${name}:`))?.name;
}

function nothing(): undefined {
  return undefined;
}

/** What BullMQ takes for a connected client, though it has no connection. */
function inertClient(): object {
  const methods = 'connect disconnect quit duplicate pipeline multi scanStream defineCommand';
  const members = Object.fromEntries(methods.split(' ').map((method) => [method, nothing]));
  const state = { status: 'ready', isCluster: false, options: {} };
  return Object.assign(new EventEmitter(), members, state);
}

/** A queue that talks to `client`, with these members replaced, and opens and sends nothing itself. */
function queueOn(
  client: object,
  replaced: Record<string, unknown>,
  [Class, name, options]: [QueueClass, string, Partial<QueueOptions>],
): Queue {
  const members: Record<PropertyKey, unknown> = {
    on: nothing,
    setMaxListeners: nothing,
    ...replaced,
  };
  const connection = new Proxy(client, {
    get(target, key): unknown {
      const member: unknown = Object.hasOwn(members, key) ? members[key] : Reflect.get(target, key);
      return typeof member === 'function' ? member.bind(target) : member;
    },
  }) as IRedisClient;
  const quiet = { skipMetasUpdate: true, skipVersionCheck: true, skipWaitingForReady: true };
  return new Class(name, { ...options, ...quiet, connection });
}

/** BullMQ's own scripts as Lua functions, so that a check of ours and their write are one step. */
export interface BullMqScripts {
  /** `bullmq.<script>(description, data, options)` for each add script. */
  readonly adds: string;
  /** `removeJob(id)` and `removeOldest(count, state)`, which are `Queue.remove` and `Queue.clean`. */
  readonly removals: string;
}

const DRY_BASE = 'dry:run:';
const ANY_AGE = -(2 ** 50);

/** Values of a dry run, and the Lua variable that takes the place of each. */
type Blanks = Record<string, string>;

function toLua(args: string[], blanks: Blanks = {}): string {
  const expression = (arg: string): string => {
    if (arg.startsWith(DRY_BASE)) return `base .. ${expression(arg.slice(DRY_BASE.length))}`;
    return blanks[arg] ?? `'${arg}'`;
  };
  return `{ ${args.map(expression).join(', ')} }`;
}

export function unknownLayout(place: string, sign?: string): Error {
  const cause = 'the installed bullmq stores jobs in a way that maxDepth cannot count';
  const details = sign ? ` (${sign})` : '';
  return new ResilienceConfigError(place, `${cause}${details}. Run: npm install bullmq@6`);
}

/** Reads the scripts and their arguments from a dry run of BullMQ's public methods, with no Redis. */
export async function readScripts(Class: QueueClass, place: string): Promise<BullMqScripts> {
  const defined = new Map<string, { numberOfKeys: number; lua: string }>();
  let sent: [command: string, args: unknown[]] | undefined;
  const recorder = {
    defineCommand: defined.set.bind(defined),
    runCommand(command: string, args: unknown[]) {
      sent = [command, args];
      return '';
    },
  };
  const queue = queueOn(inertClient(), recorder, [Class, 'run', { prefix: 'dry' }]);
  const dryRun = async (act: () => Promise<unknown>) => {
    sent = undefined as typeof sent;
    await act().catch((error: unknown) => {
      throw unknownLayout(place, (error as Error).message);
    });
    const script = sent && defined.get(sent[0]);
    if (!sent || !script) throw unknownLayout(place);
    const args = sent[1].map(String);
    return { command: sent[0], lua: script.lua, keys: args.splice(0, script.numberOfKeys), args };
  };

  let adds = 'local bullmq = {}';
  for (const { name, options, key } of ADD_SCRIPTS) {
    const add = () => queue.add('name', 'data', { ...options, jobId: 'id' });
    const { command, lua, keys, args } = await dryRun(add);
    const isKnown =
      addScriptOf(command) === name &&
      [key, 'meta', 'events', 'id'].every((needed) => keys.includes(DRY_BASE + needed)) &&
      args.length === ADD_ARGUMENTS &&
      /dry:run:.id.name/s.test(args[0] ?? '') &&
      args[1] === '"data"';
    if (!isKnown) throw unknownLayout(place);
    adds += `
function bullmq.${name}(...)
  local KEYS, ARGV = ${toLua(keys)}, { ... }
${lua}
end`;
  }

  const asFunction = async (name: string, blanks: Blanks, act: () => Promise<unknown>) => {
    const { lua, keys, args } = await dryRun(act);
    if (!Object.keys(blanks).every((value) => args.includes(value))) throw unknownLayout(place);
    return `
local function ${name}(${Object.values(blanks).join(', ')})
  local KEYS, ARGV = ${toLua(keys, blanks)}, ${toLua(args, blanks)}
${lua}
end`;
  };
  const remove = await asFunction('removeJob', { JOB: 'id' }, () => queue.remove('JOB'));
  const clean = await asFunction('removeOldest', { 77: 'count', failed: 'state' }, () =>
    queue.clean(ANY_AGE, 77, 'failed'),
  );
  return { adds, removals: remove + clean };
}

/** `undefined` for a queue that is not on Redis. BullMQ 6 keeps the client in its backend. */
export function clientOf(queue: Queue): Promise<IRedisClient> | undefined {
  const { getBackend } = queue as { getBackend?: () => object };
  return ((getBackend?.call(queue) ?? queue) as { client?: Promise<IRedisClient> }).client;
}

/** BullMQ's own class. A subclass may have any constructor, and may name its queue itself. */
export function baseClassOf(queue: Queue): QueueClass {
  let found = queue.constructor;
  for (let from: unknown = queue; from; from = Object.getPrototypeOf(from)) {
    if (Object.hasOwn(from, 'addBulk')) found = from.constructor;
  }
  return found as QueueClass;
}

/**
 * Has the queue create its jobs through the twin that `openTwin` gives. A queue's `Job` is the
 * member by which BullMQ lets a subclass do that, so everything else in `add` stays as it is.
 */
export function createJobsThrough(queue: Queue, openTwin: () => Promise<Queue>): void {
  const Original = Reflect.get(Object.getPrototypeOf(queue), 'Job', queue) as typeof Job;
  type Creator = (queue: Queue, ...rest: unknown[]) => Promise<unknown>;
  const throughTwin =
    (method: 'create' | 'createBulk'): Creator =>
    async (_queue, ...rest) =>
      (Original[method] as Creator).call(Original, await openTwin(), ...rest);
  const value = Object.assign(class extends Original {}, {
    create: throughTwin('create'),
    createBulk: throughTwin('createBulk'),
  });
  Object.defineProperty(queue, 'Job', { value, configurable: true });
}

/** A twin of the queue, for which `send` makes the script calls of each `add` or `addBulk`. */
export function divertAdds(
  queue: Queue,
  client: IRedisClient,
  send: (calls: AddCall[]) => Promise<unknown[]>,
): Queue {
  const toCall = (command: string, args: unknown[]): AddCall | undefined => {
    const script = addScriptOf(command);
    return script === undefined ? undefined : ([script, ...args.slice(-ADD_ARGUMENTS)] as AddCall);
  };
  const runCommand = async (command: string, args: unknown[]): Promise<unknown> => {
    const call = toCall(command, args);
    return call ? (await send([call]))[0] : client.runCommand(command, args);
  };
  const pipeline = (): object => {
    const real = client.pipeline();
    const [queueCommand, exec] = [real.runCommand.bind(real), real.exec.bind(real)];
    const calls: AddCall[] = [];
    return Object.assign(real, {
      runCommand(command: string, args: unknown[]) {
        const call = toCall(command, args);
        if (call) calls.push(call);
        return call ? real : queueCommand(command, args);
      },
      exec: async () => (calls.length > 0 ? (await send(calls)).map((id) => [null, id]) : exec()),
    });
  };
  const Class = baseClassOf(queue);
  const twin = queueOn(client, { runCommand, pipeline }, [Class, queue.name, queue.opts]);
  // A job tells its queue of its progress and its removal.
  return Object.assign(twin, { emit: queue.emit.bind(queue) });
}

/** The job that BullMQ fetched in the step that ended another, if there was one. */
export function nextJobIn(reply: unknown, worker: Worker, Class: typeof Job): Job | undefined {
  type Fetched = [json?: Parameters<typeof Job.fromJSON>[1], id?: string];
  const [json, id] = (Array.isArray(reply) ? reply : []) as Fetched;
  return json ? Class.fromJSON(worker, json, id) : undefined;
}

/** Each worker would open a copy of the connection to block on. Ours never block. */
export function withoutCopies(connection: RedisClient): RedisClient {
  return Object.assign(connection.setMaxListeners(Infinity), { duplicate: inertClient });
}
