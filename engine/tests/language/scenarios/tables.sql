CREATE TABLE t (kind text, k int, v numeric, at timestamptz, id serial PRIMARY KEY);
CREATE TABLE u (k bigint, v numeric, id serial PRIMARY KEY);
DEFINE EVENT a AS INSERT ON t IF kind = 'a';
DEFINE EVENT b AS INSERT ON t IF kind = 'b';
DEFINE EVENT c AS INSERT ON t IF kind = 'c';
