--
-- PostgreSQL database dump
--

\restrict nXhVecVAXRlEGkneb5b8ZxUqSChVmzpe8D9UkRUTXUCTNPVLKw1I70b58G2Os69

-- Dumped from database version 14.23
-- Dumped by pg_dump version 14.23

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

DROP DATABASE IF EXISTS shop;
--
-- Name: shop; Type: DATABASE; Schema: -; Owner: postgres
--

CREATE DATABASE shop WITH TEMPLATE = template0 ENCODING = 'UTF8' LOCALE = 'C';


ALTER DATABASE shop OWNER TO postgres;

\unrestrict nXhVecVAXRlEGkneb5b8ZxUqSChVmzpe8D9UkRUTXUCTNPVLKw1I70b58G2Os69
\connect shop
\restrict nXhVecVAXRlEGkneb5b8ZxUqSChVmzpe8D9UkRUTXUCTNPVLKw1I70b58G2Os69

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: shop; Type: DATABASE PROPERTIES; Schema: -; Owner: postgres
--

ALTER DATABASE shop SET search_path TO 'public', 'billing';


\unrestrict nXhVecVAXRlEGkneb5b8ZxUqSChVmzpe8D9UkRUTXUCTNPVLKw1I70b58G2Os69
\connect shop
\restrict nXhVecVAXRlEGkneb5b8ZxUqSChVmzpe8D9UkRUTXUCTNPVLKw1I70b58G2Os69

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: billing; Type: SCHEMA; Schema: -; Owner: shop
--

CREATE SCHEMA billing;


ALTER SCHEMA billing OWNER TO shop;

--
-- Name: citext; Type: EXTENSION; Schema: -; Owner: -
--

CREATE EXTENSION IF NOT EXISTS citext WITH SCHEMA public;


--
-- Name: EXTENSION citext; Type: COMMENT; Schema: -; Owner: 
--

COMMENT ON EXTENSION citext IS 'data type for case-insensitive character strings';


--
-- Name: cube; Type: EXTENSION; Schema: -; Owner: -
--

CREATE EXTENSION IF NOT EXISTS cube WITH SCHEMA public;


--
-- Name: EXTENSION cube; Type: COMMENT; Schema: -; Owner: 
--

COMMENT ON EXTENSION cube IS 'data type for multidimensional cubes';


--
-- Name: earthdistance; Type: EXTENSION; Schema: -; Owner: -
--

CREATE EXTENSION IF NOT EXISTS earthdistance WITH SCHEMA public;


--
-- Name: EXTENSION earthdistance; Type: COMMENT; Schema: -; Owner: 
--

COMMENT ON EXTENSION earthdistance IS 'calculate great-circle distances on the surface of the Earth';


--
-- Name: moddatetime; Type: EXTENSION; Schema: -; Owner: -
--

CREATE EXTENSION IF NOT EXISTS moddatetime WITH SCHEMA public;


--
-- Name: EXTENSION moddatetime; Type: COMMENT; Schema: -; Owner: 
--

COMMENT ON EXTENSION moddatetime IS 'functions for tracking last modification time';


--
-- Name: pg_stat_statements; Type: EXTENSION; Schema: -; Owner: -
--

CREATE EXTENSION IF NOT EXISTS pg_stat_statements WITH SCHEMA public;


--
-- Name: EXTENSION pg_stat_statements; Type: COMMENT; Schema: -; Owner: 
--

COMMENT ON EXTENSION pg_stat_statements IS 'track planning and execution statistics of all SQL statements executed';


--
-- Name: pg_trgm; Type: EXTENSION; Schema: -; Owner: -
--

CREATE EXTENSION IF NOT EXISTS pg_trgm WITH SCHEMA public;


--
-- Name: EXTENSION pg_trgm; Type: COMMENT; Schema: -; Owner: 
--

COMMENT ON EXTENSION pg_trgm IS 'text similarity measurement and index searching based on trigrams';


--
-- Name: order_state; Type: TYPE; Schema: public; Owner: shop
--

CREATE TYPE public.order_state AS ENUM (
    'new',
    'paid',
    'sent'
);


ALTER TYPE public.order_state OWNER TO shop;

--
-- Name: price; Type: DOMAIN; Schema: public; Owner: shop
--

CREATE DOMAIN public.price AS numeric(10,2)
	CONSTRAINT price_check CHECK ((VALUE >= (0)::numeric));


ALTER DOMAIN public.price OWNER TO shop;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: customers; Type: TABLE; Schema: public; Owner: shop
--

CREATE TABLE public.customers (
    id integer NOT NULL,
    email public.citext NOT NULL,
    plan text DEFAULT 'basic'::text NOT NULL,
    joined date DEFAULT CURRENT_DATE NOT NULL
);


ALTER TABLE public.customers OWNER TO shop;

--
-- Name: plans; Type: TABLE; Schema: public; Owner: shop
--

CREATE TABLE public.plans (
    name text NOT NULL,
    credit public.price NOT NULL,
    terms text
);


ALTER TABLE public.plans OWNER TO shop;

--
-- Name: credit_of(integer); Type: FUNCTION; Schema: public; Owner: shop
--

CREATE FUNCTION public.credit_of(integer) RETURNS numeric
    LANGUAGE sql STABLE
    BEGIN ATOMIC
 SELECT
         CASE
             WHEN ((p.credit)::numeric > (0)::numeric) THEN (p.credit)::numeric
             ELSE NULL::numeric
         END AS "case"
    FROM (public.customers c
      JOIN public.plans p ON ((p.name = c.plan)))
   WHERE (c.id = $1);
END;


ALTER FUNCTION public.credit_of(integer) OWNER TO shop;

--
-- Name: days_with_us(integer); Type: FUNCTION; Schema: public; Owner: shop
--

CREATE FUNCTION public.days_with_us(integer) RETURNS integer
    LANGUAGE sql STABLE
    AS $_$SELECT current_date - joined FROM public.customers WHERE id = $1$_$;


ALTER FUNCTION public.days_with_us(integer) OWNER TO shop;

--
-- Name: log_state(); Type: FUNCTION; Schema: public; Owner: shop
--

CREATE FUNCTION public.log_state() RETURNS trigger
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO billing.events (order_id, what) VALUES (NEW.id, NEW.state || $$;$$);
    RETURN NULL;
END $_$;


ALTER FUNCTION public.log_state() OWNER TO shop;

--
-- Name: events; Type: TABLE; Schema: billing; Owner: shop
--

CREATE TABLE billing.events (
    order_id integer NOT NULL,
    what text NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL
)
PARTITION BY RANGE (at);


ALTER TABLE billing.events OWNER TO shop;

--
-- Name: events_2026; Type: TABLE; Schema: billing; Owner: shop
--

CREATE TABLE billing.events_2026 (
    order_id integer NOT NULL,
    what text NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL
);


ALTER TABLE billing.events_2026 OWNER TO shop;

--
-- Name: events_other; Type: TABLE; Schema: billing; Owner: shop
--

CREATE TABLE billing.events_other (
    order_id integer NOT NULL,
    what text NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL
);


ALTER TABLE billing.events_other OWNER TO shop;

--
-- Name: customers_id_seq; Type: SEQUENCE; Schema: public; Owner: shop
--

ALTER TABLE public.customers ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.customers_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: orders; Type: TABLE; Schema: public; Owner: shop
--

CREATE TABLE public.orders (
    id integer NOT NULL,
    customer_id integer NOT NULL,
    state public.order_state DEFAULT 'new'::public.order_state NOT NULL,
    net public.price NOT NULL,
    gross numeric GENERATED ALWAYS AS (((net)::numeric * 1.2)) STORED,
    created_at timestamp with time zone DEFAULT CURRENT_TIMESTAMP NOT NULL,
    updated_at timestamp with time zone
);

ALTER TABLE ONLY public.orders FORCE ROW LEVEL SECURITY;


ALTER TABLE public.orders OWNER TO shop;

--
-- Name: TABLE orders; Type: COMMENT; Schema: public; Owner: shop
--

COMMENT ON TABLE public.orders IS 'One row; one order';


--
-- Name: orders_id_seq; Type: SEQUENCE; Schema: public; Owner: shop
--

CREATE SEQUENCE public.orders_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER TABLE public.orders_id_seq OWNER TO shop;

--
-- Name: orders_id_seq; Type: SEQUENCE OWNED BY; Schema: public; Owner: shop
--

ALTER SEQUENCE public.orders_id_seq OWNED BY public.orders.id;


--
-- Name: recent_orders; Type: VIEW; Schema: public; Owner: shop
--

CREATE VIEW public.recent_orders AS
 SELECT orders.id,
    orders.customer_id
   FROM public.orders
  WHERE (orders.created_at > (now() - '01:00:00'::interval));


ALTER TABLE public.recent_orders OWNER TO shop;

--
-- Name: events_2026; Type: TABLE ATTACH; Schema: billing; Owner: shop
--

ALTER TABLE ONLY billing.events ATTACH PARTITION billing.events_2026 FOR VALUES FROM ('2026-01-01 00:00:00+00') TO ('2027-01-01 00:00:00+00');


--
-- Name: events_other; Type: TABLE ATTACH; Schema: billing; Owner: shop
--

ALTER TABLE ONLY billing.events ATTACH PARTITION billing.events_other DEFAULT;


--
-- Name: orders id; Type: DEFAULT; Schema: public; Owner: shop
--

ALTER TABLE ONLY public.orders ALTER COLUMN id SET DEFAULT nextval('public.orders_id_seq'::regclass);


--
-- Data for Name: events_2026; Type: TABLE DATA; Schema: billing; Owner: shop
--

COPY billing.events_2026 (order_id, what, at) FROM stdin;
\.


--
-- Data for Name: events_other; Type: TABLE DATA; Schema: billing; Owner: shop
--

COPY billing.events_other (order_id, what, at) FROM stdin;
\.


--
-- Data for Name: customers; Type: TABLE DATA; Schema: public; Owner: shop
--

COPY public.customers (id, email, plan, joined) FROM stdin;
\.


--
-- Data for Name: orders; Type: TABLE DATA; Schema: public; Owner: shop
--

COPY public.orders (id, customer_id, state, net, created_at, updated_at) FROM stdin;
\.


--
-- Data for Name: plans; Type: TABLE DATA; Schema: public; Owner: shop
--

COPY public.plans (name, credit, terms) FROM stdin;
basic	100.00	It's cheap;\n-- and $$ simple
gold	1000.00	\N
\.


--
-- Name: customers_id_seq; Type: SEQUENCE SET; Schema: public; Owner: shop
--

SELECT pg_catalog.setval('public.customers_id_seq', 1, false);


--
-- Name: orders_id_seq; Type: SEQUENCE SET; Schema: public; Owner: shop
--

SELECT pg_catalog.setval('public.orders_id_seq', 1, false);


--
-- Name: customers customers_email_key; Type: CONSTRAINT; Schema: public; Owner: shop
--

ALTER TABLE ONLY public.customers
    ADD CONSTRAINT customers_email_key UNIQUE (email);


--
-- Name: customers customers_pkey; Type: CONSTRAINT; Schema: public; Owner: shop
--

ALTER TABLE ONLY public.customers
    ADD CONSTRAINT customers_pkey PRIMARY KEY (id);


--
-- Name: orders orders_pkey; Type: CONSTRAINT; Schema: public; Owner: shop
--

ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);


--
-- Name: plans plans_pkey; Type: CONSTRAINT; Schema: public; Owner: shop
--

ALTER TABLE ONLY public.plans
    ADD CONSTRAINT plans_pkey PRIMARY KEY (name);


--
-- Name: customers_email_idx; Type: INDEX; Schema: public; Owner: shop
--

CREATE INDEX customers_email_idx ON public.customers USING gin (((email)::text) public.gin_trgm_ops);


--
-- Name: orders log_state; Type: TRIGGER; Schema: public; Owner: shop
--

CREATE TRIGGER log_state AFTER UPDATE OF state ON public.orders FOR EACH ROW EXECUTE FUNCTION public.log_state();


--
-- Name: orders touch; Type: TRIGGER; Schema: public; Owner: shop
--

CREATE TRIGGER touch BEFORE UPDATE ON public.orders FOR EACH ROW EXECUTE FUNCTION public.moddatetime('updated_at');


--
-- Name: customers customers_plan_fkey; Type: FK CONSTRAINT; Schema: public; Owner: shop
--

ALTER TABLE ONLY public.customers
    ADD CONSTRAINT customers_plan_fkey FOREIGN KEY (plan) REFERENCES public.plans(name);


--
-- Name: orders orders_customer_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: shop
--

ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_customer_id_fkey FOREIGN KEY (customer_id) REFERENCES public.customers(id) ON DELETE CASCADE;


--
-- Name: orders; Type: ROW SECURITY; Schema: public; Owner: shop
--

ALTER TABLE public.orders ENABLE ROW LEVEL SECURITY;

--
-- Name: orders own; Type: POLICY; Schema: public; Owner: shop
--

CREATE POLICY own ON public.orders TO clerk USING ((customer_id = (current_setting('app.customer'::text))::integer));


--
-- Name: feed; Type: PUBLICATION; Schema: -; Owner: postgres
--

CREATE PUBLICATION feed WITH (publish = 'insert, update, delete, truncate');


ALTER PUBLICATION feed OWNER TO postgres;

--
-- Name: feed orders; Type: PUBLICATION TABLE; Schema: public; Owner: postgres
--

ALTER PUBLICATION feed ADD TABLE ONLY public.orders;


--
-- Name: SCHEMA public; Type: ACL; Schema: -; Owner: postgres
--

GRANT ALL ON SCHEMA public TO shop;


--
-- Name: TABLE orders; Type: ACL; Schema: public; Owner: shop
--

GRANT SELECT ON TABLE public.orders TO clerk;


--
-- PostgreSQL database dump complete
--

\unrestrict nXhVecVAXRlEGkneb5b8ZxUqSChVmzpe8D9UkRUTXUCTNPVLKw1I70b58G2Os69

