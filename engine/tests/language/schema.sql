-- What the rules of `cases/` are compiled against, beside the tables of the examples.

CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE TABLE t (
    id int PRIMARY KEY, k text, v int, r real, ok boolean, at timestamptz, day date, mood mood,
    doc jsonb, tags text[], mail citext, within int, per int
);
CREATE TABLE u (id int PRIMARY KEY, k text, v int, t_id int, at timestamp);
CREATE TABLE shop."Order Items" ("createdAt" timestamptz, "select" int, n int, new int);

CREATE TAH ON weather (wind_speed) CUTS (5.7539, 10.35702, 14.96014, 20.71404);
CREATE TAH pilot_wind ON weather (wind_speed) PROFILE 'pilot' CUTS (3, 6, 9, 12);
CREATE TAH landing_wind ON weather (wind_speed) PROFILE 'pilot' CONTEXT 'landing' CUTS (2, 4, 6, 8);
CREATE TAH ON flights (dep_delay) CUTS (8, 35, 76, 139);
CREATE TAH celsius ON weather (temp) CUTS (-5, 25) TERMS ("icy", "mild", "hot");
CREATE TAH fahrenheit ON weather (temp) CUTS (23, 77) TERMS ("icy", "mild", "hot");
CREATE TAH ON weather (humid) PROFILE 'farmer' CUTS (20, 40, 60, 80);
CREATE TAH ON t (r) CUTS (0.1) TERMS ("small", "big");
CREATE TAH ON t (day) CUTS ('2026-01-01') TERMS ("old", "recent");
CREATE TAH ON flights (carrier) AS '{"children": [
    {"term": "legacy", "values": ["AA", "UA"]}, {"term": "budget", "values": ["B6", "O''Air"]}]}';
CREATE TAH squall ON buoys (wind_speed, wave_height) AS '{
    "axes": [{"column": "wind_speed", "min": 0, "max": 30}, {"column": "wave_height", "min": 0, "max": 9}],
    "children": [{"term": "quiet", "column": "wind_speed", "max": 10},
                 {"term": "rough", "column": "wind_speed", "min": 10}]}';

DEFINE EVENT a AS INSERT ON t IF k = 'a';
DEFINE EVENT b AS INSERT ON t IF k = 'b';
DEFINE EVENT c AS INSERT ON u;
DEFINE EVENT windy[$place$, $how$] AS INSERT ON weather IF origin = $place$ AND wind_speed = $how$;
DEFINE EVENT a_then_b AS a FOLLOWED-BY b WITHIN 1 hour;
DEFINE EVENT stale AS INSERT ON t IF gone > 1;

-- The CoSent paper's tables.
CREATE TABLE weather_report (location text, weather text);
CREATE TABLE weather_info (location text, weather text);
CREATE TABLE troop_info (troop text, location text);
CREATE TABLE ac_departure (ac_type text, date date, departure_num int);
CREATE TABLE ac_problem (ac_type text, date date, problem text, departure_num int);
CREATE TAH ON weather_report (weather) AS '{"children": [
    {"term": "good", "values": ["sun"]}, {"term": "bad", "values": ["hail", "fog"]}]}';
CREATE TAH ON weather_info (weather) AS '{"children": [
    {"term": "good", "values": ["sun"]}, {"term": "bad", "values": ["hail", "fog"]}]}';
CREATE TAH ac_departure_summary_tah ON ac_departure (departure_num)
    CUTS (7) TERMS ("significantly low", "usual");
CREATE TAH ac_problem_summary_tah ON ac_problem (departure_num)
    CUTS (35) TERMS ("usual", "extremely high");
