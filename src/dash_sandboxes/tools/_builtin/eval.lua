-- Runs the chunk on stdin. What it prints goes to stdout; the outcome is the last line of stderr,
-- as JSON. The host defines LIMIT (bytes) and SYSTEM_ACCESS before this text.
local stdout, stderr, exit = io.stdout, io.stderr, os.exit

local function copy(library, names)
  local result = {}
  for name, value in pairs(library) do
    if not names or names:find(" " .. name .. " ", 1, true) then result[name] = value end
  end
  return result
end

-- The chunk gets copies of the libraries, so that it cannot break the encoder by accident.
local env = copy(_G)
env._G, env.arg = env, nil
env.table, env.math, env.utf8 = copy(table), copy(math), copy(utf8)
if not SYSTEM_ACCESS then
  env.dofile, env.loadfile, env.require, env.package, env.debug = nil
  env.os = copy(os, " clock date difftime time ")
  env.io = { write = function(...) stdout:write(...) end }
  -- Crafted bytecode can take over the interpreter, so only source is loaded.
  env.load = function(chunk, name, _, scope) return load(chunk, name, "t", scope or env) end
end

local TOO_LARGE, parts, size = {}, {}, 0

local function put(text)
  size = size + #text
  if size > LIMIT then error(TOO_LARGE) end
  parts[#parts + 1] = text
end

local function quote(text)
  local escaped = text:gsub('[%c"\\]', function(c) return ("\\u%04x"):format(c:byte()) end)
  return '"' .. escaped .. '"'
end

local function encode(value, depth)
  local kind = math.type(value) or type(value)
  if kind == "nil" then return put("null") end
  if kind == "boolean" or kind == "integer" then return put(tostring(value)) end
  if kind == "float" then
    if value - value ~= 0 then error("cannot return " .. tostring(value) .. " as JSON", 0) end
    local digits = ("%.17g"):format(value)
    return put(digits:find("[.e]") and digits or digits .. ".0")
  end
  if kind == "string" then
    if #value > LIMIT then error(TOO_LARGE) end
    if not utf8.len(value) then error("cannot return a string that is not UTF-8", 0) end
    return put(quote(value))
  end
  if kind ~= "table" then error("cannot return a " .. kind .. " as JSON", 0) end
  if depth > 32 then error("cannot return a table that holds itself or is over 32 deep", 0) end

  local count, highest = 0, 0
  for key in next, value do
    count = count + 1
    highest = math.max(highest, math.type(key) == "integer" and key > 0 and key or math.huge)
  end
  if highest == count then
    put("[")
    for index = 1, count do
      if index > 1 then put(",") end
      encode(rawget(value, index), depth + 1)
    end
    return put("]")
  end
  local separator, seen = "{", {}
  for key, item in next, value do
    if type(key) ~= "string" and type(key) ~= "number" then
      error("cannot return a table with a " .. type(key) .. " as a key", 0)
    end
    key = tostring(key)
    if seen[key] then error("cannot return a table with two keys that read " .. key, 0) end
    seen[key] = true
    put(separator)
    encode(key, depth + 1)
    put(":")
    encode(item, depth + 1)
    separator = ","
  end
  put("}")
end

local function run()
  local chunk, problem = load(io.read("a"), "=code", "t", env)
  if not chunk then error(problem, 0) end
  local values = table.pack(chunk())
  if values.n <= 1 then return encode(values[1], 0) end
  for index = 1, values.n do
    put(index == 1 and "[" or ",")
    encode(values[index], 1)
  end
  put("]")
end

stdout:setvbuf("line")
local ok, problem = pcall(run)
stdout:flush()
if ok then
  stderr:write('\n{"result":', table.concat(parts), "}")
elseif rawequal(problem, TOO_LARGE) then
  stderr:write('\n{"too_large":true}')
else
  stderr:write('\n{"error":', quote(tostring(problem):sub(1, 1000)), "}")
end
exit(0) -- without running the chunk's finalizers
