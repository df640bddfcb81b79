-- The application's own triggers run with morhub's rights when it writes. This covers the tables that their source names,
-- outside comments and strings, and reports each.
DO $morhub$ DECLARE names text[] := ARRAY[{names}]; used record; numbers regclass; BEGIN
  FOR used IN WITH RECURSIVE reached (oid, rights) AS (
      SELECT oid, '' FROM ({written}) written
      UNION SELECT CASE WHEN words[2] IS NULL OR has_schema_privilege(to_regnamespace(words[2])::oid, 'USAGE')
          THEN to_regclass(concat_ws('.', words[2], words[3]))::oid END,
        CASE lower(left(words[1], 1))
          WHEN 'i' THEN CASE WHEN code ~* '\mon\s+conflict|\mreturning' THEN 'SELECT, INSERT, UPDATE' ELSE 'INSERT' END
          WHEN 'u' THEN 'SELECT, UPDATE' WHEN 'd' THEN 'SELECT, DELETE' WHEN 't' THEN 'TRUNCATE'
          WHEN 'm' THEN 'SELECT, INSERT, UPDATE' || CASE WHEN code ~* '\mthen\s+delete' THEN ', DELETE' ELSE '' END
          ELSE CASE WHEN code ~* '\mfor\s+(no\s+)?(key\s+)?(update|share)\M' THEN 'SELECT, UPDATE' ELSE 'SELECT' END END
      FROM reached JOIN pg_trigger ON tgrelid = reached.oid AND rights <> 'SELECT'
      JOIN pg_proc p ON p.oid = tgfoid AND NOT prosecdef AND NOT tgisinternal,
        regexp_replace(prosrc, '--[^\n]*|/\*([^*]|\*+[^*/])*\*+/|\m[eE]''([^''\\]|\\.)*''|''[^'']*''', ' ', 'g') code,
        regexp_matches(code, '\m((?:insert|merge)\s+into|update|delete\s+from|truncate(?:\s+table)?|from|join|using)\s+(?:only\s+)?'
          '(?:([[:alpha:]_]\w*|"[^"]+")\.)?([[:alpha:]_]\w*|"[^"]+")', 'gi') words
    ) SELECT oid, rights, relnamespace FROM reached JOIN pg_class USING (oid)
    WHERE rights <> '' AND relkind IN ('r', 'p', 'v', 'm') AND pg_has_role(relowner, 'USAGE') AND oid >= 16384
  LOOP
    RAISE NOTICE 'for your triggers: GRANT % ON % TO %', used.rights, used.oid::regclass, names[2];
    EXECUTE format('GRANT USAGE ON SCHEMA %s TO %s', used.relnamespace::regnamespace, names[2]);
    EXECUTE format('GRANT %s ON %s TO %s', used.rights, used.oid::regclass, names[2]);
    FOR numbers IN SELECT sequence FROM ({sequences}) drawn WHERE used.rights ~ 'INSERT' LOOP
      EXECUTE format('GRANT USAGE ON SEQUENCE %s TO %s', numbers, names[2]);
    END LOOP;
  END LOOP;
END $morhub$;
