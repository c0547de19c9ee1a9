// What this library relies on that BullMQ does not document: the names of its keys and of a job's
// fields, the names and arguments of its add scripts, and when it copies a connection. The first
// two are checked against the installed BullMQ at boot, and all are tested on each supported one.
import { EventEmitter } from 'node:events';
import type { IRedisClient, Queue, QueueOptions } from 'bullmq';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { RedisClient } from '../../redis/redis-clients.js';

/** Lua that names the keys of the queue at `KEYS[1]`, and holds the one count of its depth. */
export const BULLMQ_KEYS = `
local call, base = redis.call, KEYS[1]
local WAIT, PRIORITIZED, DELAYED = base .. 'wait', base .. 'prioritized', base .. 'delayed'
local ACTIVE, COMPLETED, FAILED = base .. 'active', base .. 'completed', base .. 'failed'
local META, EVENTS, MARKER = base .. 'meta', base .. 'events', base .. 'marker'
-- BullMQ 5 keeps a paused queue's jobs here.
local PAUSED = base .. 'paused'
local STARTS, PRIORITY_SPAN = 'ats', 0x100000000

local function depth()
  return call('LLEN', WAIT) + call('LLEN', PAUSED) + call('ZCARD', PRIORITIZED)
    + call('ZCARD', DELAYED) + call('ZCARD', base .. 'waiting-children')
end

local function isRunning(id) return call('EXISTS', base .. id .. ':lock') == 1 end

-- The first argument of an add script.
local function describeJob(id, name, timestamp) return cmsgpack.pack({ base, id, name, timestamp }) end

-- Whether an add script would find the job there already, by its id or its deduplication key.
local function isDuplicate(description)
  local job = cmsgpack.unpack(description)
  return job[2] ~= '' and call('EXISTS', base .. job[2]) == 1 or job[9] and call('EXISTS', job[9]) == 1
end
`;

/**
 * An add script spends most of its time deciding what to write, which for new jobs with the same
 * name and options is the same. `recordAdd` adds one, and gives a function that repeats those
 * commands for another. That function leaves the job counter to its caller.
 */
export const RECORD_ADD = `
local function recordAdd(add, id, name, data, options)
  local commands = {}
  local function spyOn(run)
    return function(...)
      local args, blanks = { ... }, {}
      for i, arg in ipairs(args) do
        if type(arg) == 'number' then args[i] = string.format('%.17g', arg) end
        local from, to = string.find(args[i], id, 1, true)
        if arg == data then blanks[#blanks + 1] = { i }
        elseif from then blanks[#blanks + 1] = { i, string.sub(arg, 1, from - 1), string.sub(arg, to + 1) } end
      end
      if blanks[1] and args[1] ~= 'EXISTS' then commands[#commands + 1] = { args, blanks } end
      return run(...)
    end
  end
  bullmq.redis = { call = spyOn(call), pcall = spyOn(redis.pcall) }
  add(describeJob(id, name, now), data, options)
  bullmq.redis = redis
  return function(nextId, nextData)
    for i = 1, #commands do
      local args, blanks = commands[i][1], commands[i][2]
      for j = 1, #blanks do
        local blank = blanks[j]
        args[blank[1]] = blank[2] and blank[2] .. nextId .. blank[3] or nextData
      end
      call(unpack(args))
    end
  end
end
`;

/** BullMQ sets this key when a queue may have work. */
export const markerOf = (base: string): string => `${base}marker`;

/** Each add script, a job's options that lead to it, and the key in which it must put the job. */
const ADD_SCRIPTS = [
  { name: 'addStandardJob', options: {}, key: 'wait' },
  { name: 'addPrioritizedJob', options: { priority: 1 }, key: 'prioritized' },
  { name: 'addDelayedJob', options: { delay: 1 }, key: 'delayed' },
];
const ADD_ARGUMENTS = 3;

/** One call of an add script: its name, then the job's description, data and options. */
export type AddCall = [script: string, ...args: unknown[]];

type AnyQueue = Pick<Queue, 'name' | 'opts' | 'add' | 'addBulk'>;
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
  const methods = [
    'connect',
    'disconnect',
    'quit',
    'duplicate',
    'pipeline',
    'multi',
    'scanStream',
    'defineCommand',
  ];
  const members = Object.fromEntries(methods.map((method) => [method, nothing]));
  return Object.assign(new EventEmitter(), members, {
    status: 'ready',
    isCluster: false,
    options: {},
  });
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

/**
 * BullMQ's own add scripts as the Lua functions `bullmq.<name>(description, data, options)`, so
 * that a depth check and the add are one atomic step. They are read from a dry run with no Redis.
 */
export async function readAddScripts(Class: QueueClass, place: string): Promise<string> {
  const base = 'dry:run:';
  const sources = new Map<string, string>();
  let sent: { command: string; args: unknown[] } | undefined;
  const recorder = {
    defineCommand: (command: string, { lua }: { lua: string }) => sources.set(command, lua),
    runCommand(command: string, args: unknown[]) {
      sent = { command, args };
      return 'id';
    },
  };
  const queue = queueOn(inertClient(), recorder, [Class, 'run', { prefix: 'dry' }]);
  let lua = 'local bullmq = { redis = redis }';
  for (const { name, options, key } of ADD_SCRIPTS) {
    await queue.add('name', 'data', { ...options, jobId: 'id' });
    const { command = '', args = [] } = sent ?? {};
    const keys = args.slice(0, -ADD_ARGUMENTS).map(String);
    const [description, data] = args.slice(-ADD_ARGUMENTS).map(String);
    const isKnown =
      addScriptOf(command) === name &&
      [key, 'meta', 'events', 'marker'].every((needed) => keys.includes(base + needed)) &&
      /dry:run:.id.name/s.test(description ?? '') &&
      data === '"data"';
    if (!isKnown) {
      const cause = 'the installed bullmq stores jobs in a way that maxDepth cannot count';
      throw new ResilienceConfigError(place, `${cause}. Run: npm install bullmq@6`);
    }
    lua += `
do
  local KEYS = { ${keys.map((full) => `base .. '${full.slice(base.length)}'`).join(', ')} }
  function bullmq.${name}(...)
    local ARGV, redis = { ... }, bullmq.redis
${sources.get(command) ?? ''}
  end
end`;
  }
  return lua;
}

/** `undefined` for a queue that is not on Redis. BullMQ 6 keeps the client in its backend. */
export function clientOf(queue: AnyQueue): Promise<IRedisClient> | undefined {
  const { getBackend } = queue as { getBackend?: () => object };
  return ((getBackend?.call(queue) ?? queue) as { client?: Promise<IRedisClient> }).client;
}

/** A twin of the queue, for which `send` makes the script calls of each `add` or `addBulk`. */
export function divertAdds(
  queue: AnyQueue,
  client: IRedisClient,
  send: (calls: AddCall[]) => Promise<unknown[]>,
): Queue {
  const toCall = (command: string, args: unknown[]): AddCall | undefined => {
    const script = addScriptOf(command);
    return script === undefined ? undefined : [script, ...args.slice(-ADD_ARGUMENTS)];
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
  const Class = queue.constructor as QueueClass;
  return queueOn(client, { runCommand, pipeline }, [Class, queue.name, queue.opts]);
}

/** Each worker would open a copy of the connection to block on. Ours never block. */
export function withoutCopies(connection: RedisClient): RedisClient {
  return Object.assign(connection.setMaxListeners(Infinity), { duplicate: inertClient });
}
