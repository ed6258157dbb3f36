-- TAHs with their versions, concepts, and profiles.

CREATE TABLE watchword.tahs (
    name       text COLLATE "C" PRIMARY KEY,
    version    integer NOT NULL DEFAULT 1,
    template   text COLLATE "C" REFERENCES watchword.tahs ON DELETE CASCADE,
    arguments  text,
    created_at timestamptz NOT NULL DEFAULT now(),
    CHECK ((template IS NULL) = (arguments IS NULL))
);
CREATE INDEX tahs_by_template ON watchword.tahs (template);
COMMENT ON TABLE watchword.tahs IS
    'Type Abstraction Hierarchies. One with a template is its tree for one set of arguments.';

CREATE TABLE watchword.tah_versions (
    name       text COLLATE "C" NOT NULL REFERENCES watchword.tahs ON DELETE CASCADE,
    version    integer NOT NULL,
    id         text NOT NULL UNIQUE,
    definition text NOT NULL,
    of_table   text,
    of_columns text[] NOT NULL,
    tree       text,
    generated  boolean NOT NULL,
    warnings   text[] NOT NULL,
    saved_at   timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (name, version)
);
COMMENT ON TABLE watchword.tah_versions IS 'Every saved version of each TAH.';
COMMENT ON COLUMN watchword.tah_versions.id IS
    'Never used twice, unlike a name and version, so a parsed tree can be cached by it.';

CREATE TABLE watchword.concepts (
    name       text COLLATE "C" PRIMARY KEY,
    version    integer NOT NULL DEFAULT 1,
    of_table   text NOT NULL,
    definition text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
COMMENT ON TABLE watchword.concepts IS 'Terms over whole rows, each defined by a condition.';

CREATE TABLE watchword.profiles (
    name       text COLLATE "C" PRIMARY KEY,
    version    integer NOT NULL DEFAULT 1,
    controls   text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
COMMENT ON TABLE watchword.profiles IS 'The default controls of cooperative queries, by kind of user.';
