/**
 * Indexes of the jobs that have never started: by arrival, by deadline and by tenant. BullMQ takes
 * and removes jobs without telling them, so an entry is checked before it is believed.
 */
export const INDEXES = `
local DEADLINES = OWN .. 'deadlines'
local function arrivalsKey(rank) return OWN .. 'arrivals:' .. rank end
local function sizesKey(rank) return OWN .. 'tenants:' .. rank end
local function tenantKey(rank, tenant) return OWN .. 'lane:' .. rank .. ':' .. tenant end

local function neverStarted(id)
  local job = call('HMGET', base .. id, ADDED_AT, STARTS, ENDED_AT)
  return job[1] and not job[2] and not job[3]
end

local function leaveTenant(rank, tenant, id)
  local jobs = tenantKey(rank, tenant)
  call('ZREM', jobs, id)
  local size = call('ZCARD', jobs)
  if size > 0 then call('ZADD', sizesKey(rank), size, tenant)
  else call('ZREM', sizesKey(rank), tenant) end
end

-- Returns the job's rank, and its score if it has a tenant.
local function unindex(id)
  local job = call('HMGET', base .. id, PRIORITY, 'tenant')
  local rank = tonumber(job[1])
  if not rank or rank == 0 then rank = NORMAL end
  call('ZREM', arrivalsKey(rank), id)
  call('ZREM', DEADLINES, id)
  if not job[2] then return rank end
  local score = call('ZSCORE', tenantKey(rank, job[2]), id)
  leaveTenant(rank, job[2], id)
  return rank, score
end

-- The first (position 0) or last (-1) job of an index that is really still waiting.
local function waiterAt(key, position)
  for _ = 1, MOST_AT_ONCE do
    local id = call('ZRANGE', key, position, position)[1]
    if not id or neverStarted(id) then return id end
    unindex(id)
    call('ZREM', key, id)
  end
end

-- For an empty queue: forgets jobs that were removed by other tools.
local function clearIndexes()
  for rank = 1, LOWEST do
    local tenants = call('ZPOPMIN', sizesKey(rank), MOST_AT_ONCE)
    for i = 1, #tenants, 2 do call('UNLINK', tenantKey(rank, tenants[i])) end
    call('UNLINK', arrivalsKey(rank))
  end
  call('UNLINK', DEADLINES)
end
`;
