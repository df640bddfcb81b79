-- Runs once, on an empty volume. Each of morhub's logins can connect to one of these databases.
\getenv master_password MASTER_DB_PASSWORD
\getenv crm_password CRM_DB_PASSWORD
\getenv shop_password SHOP_DB_PASSWORD
CREATE USER morhub_master PASSWORD :'master_password';
CREATE USER morhub_crm PASSWORD :'crm_password';
CREATE USER morhub_shop PASSWORD :'shop_password';

CREATE DATABASE morhub OWNER morhub_master;
CREATE DATABASE crm;
CREATE DATABASE shop;
REVOKE ALL ON DATABASE postgres, morhub, crm, shop FROM PUBLIC;
GRANT CONNECT ON DATABASE crm TO morhub_crm;
GRANT CONNECT ON DATABASE shop TO morhub_shop;

\connect crm
CREATE TABLE customers (id serial PRIMARY KEY, name text NOT NULL, email text NOT NULL UNIQUE, city text);
INSERT INTO customers (name, email, city) VALUES ('Ann Berg', 'ann@example.com', 'Oslo');

-- From `morhub grants crm`.
GRANT USAGE, CREATE ON SCHEMA public TO "morhub_crm";
GRANT SELECT, INSERT, UPDATE, DELETE, TRIGGER ON "customers" TO "morhub_crm";
DO $morhub$ DECLARE c record; BEGIN
  FOR c IN SELECT attname, pg_get_serial_sequence('"customers"', attname) AS sequence FROM pg_attribute
    WHERE attrelid = '"customers"'::regclass AND attnum > 0 AND NOT attisdropped
  LOOP
    CONTINUE WHEN c.sequence IS NULL;
    EXECUTE format('GRANT %s ON SEQUENCE %s TO %s', CASE WHEN lower(c.attname) = ANY (ARRAY['name', 'email', 'city']::text[])
      THEN 'USAGE, SELECT, UPDATE' ELSE 'USAGE' END, c.sequence, '"morhub_crm"');
  END LOOP;
END $morhub$;

\connect shop
CREATE TABLE users (id serial PRIMARY KEY, full_name text NOT NULL, login text NOT NULL UNIQUE, town text);
INSERT INTO users (full_name, login, town) VALUES ('Bo Lind', 'bo@example.com', 'Lund');

-- From `morhub grants shop`.
GRANT USAGE, CREATE ON SCHEMA public TO "morhub_shop";
GRANT SELECT, INSERT, UPDATE, DELETE, TRIGGER ON "users" TO "morhub_shop";
DO $morhub$ DECLARE c record; BEGIN
  FOR c IN SELECT attname, pg_get_serial_sequence('"users"', attname) AS sequence FROM pg_attribute
    WHERE attrelid = '"users"'::regclass AND attnum > 0 AND NOT attisdropped
  LOOP
    CONTINUE WHEN c.sequence IS NULL;
    EXECUTE format('GRANT %s ON SEQUENCE %s TO %s', CASE WHEN lower(c.attname) = ANY (ARRAY['full_name', 'login', 'town']::text[])
      THEN 'USAGE, SELECT, UPDATE' ELSE 'USAGE' END, c.sequence, '"morhub_shop"');
  END LOOP;
END $morhub$;
