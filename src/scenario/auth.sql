-- As much of Supabase's schema as applications' own tables, policies and triggers commonly name.
CREATE SCHEMA auth;
CREATE TABLE auth.users (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    email varchar(255),
    phone text,
    role varchar(255),
    raw_user_meta_data jsonb,
    raw_app_meta_data jsonb,
    email_confirmed_at timestamptz,
    last_sign_in_at timestamptz,
    created_at timestamptz,
    updated_at timestamptz,
    deleted_at timestamptz
);
CREATE FUNCTION auth.jwt() RETURNS jsonb LANGUAGE sql STABLE
    RETURN nullif(current_setting('request.jwt.claims', true), '')::jsonb;
CREATE FUNCTION auth.claim(name text) RETURNS text LANGUAGE sql STABLE
    RETURN coalesce(nullif(current_setting('request.jwt.claim.' || name, true), ''), auth.jwt() ->> name);
CREATE FUNCTION auth.uid() RETURNS uuid LANGUAGE sql STABLE RETURN auth.claim('sub')::uuid;
CREATE FUNCTION auth.role() RETURNS text LANGUAGE sql STABLE RETURN auth.claim('role');
CREATE FUNCTION auth.email() RETURNS text LANGUAGE sql STABLE RETURN auth.claim('email');
