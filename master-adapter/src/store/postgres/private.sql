-- Takes from the store's tables on PostgreSQL what default privileges gave to anyone but their owner and the database's.
DO $morhub$
DECLARE
    holder oid;
BEGIN
    FOR holder IN
        SELECT DISTINCT given.grantee FROM pg_default_acl, aclexplode(defaclacl) given
        WHERE defaclrole = quote_ident(current_user)::regrole AND defaclobjtype = 'r'
            AND defaclnamespace IN (0, 'morhub_store'::regnamespace)
            AND given.grantee NOT IN (defaclrole, (SELECT datdba FROM pg_database WHERE datname = current_database()))
    LOOP
        EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA morhub_store FROM %s CASCADE',
            CASE holder WHEN 0 THEN 'PUBLIC' ELSE holder::regrole::text END);
    END LOOP;
END
$morhub$
