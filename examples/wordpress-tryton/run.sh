#!/usr/bin/env bash
# Keeps the people of a real WordPress and a real Tryton in step, and checks that through their own code.
#
#   scripts/with-servers examples/wordpress-tryton/run.sh
set -euo pipefail

example=$(cd "$(dirname "$0")" && pwd)
postgres_server=${MORHUB_TEST_POSTGRES:?run this through scripts/with-servers}
mariadb_server=${MORHUB_TEST_MYSQL:?run this through scripts/with-servers}
exports=$("$example/../../scripts/applications")
eval "$exports"

# The name of both databases, and of morhub's user on both servers.
name=people_$(openssl rand -hex 6)
password=$(openssl rand -hex 12)
export WORDPRESS_URL=mysql://$name:$password@${mariadb_server#*@}/$name
export TRYTON_URL=postgres://$name:$password@${postgres_server#*@}/$name
export WORDPRESS_OWNER_URL=$mariadb_server/$name
export TRYTOND_DATABASE__URI=postgresql://${postgres_server#*://} DB_NAME=$name

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# on_postgres DATABASE and on_mariadb [DATABASE] run the SQL on their standard input, as the administrator.
on_postgres() {
  psql --no-psqlrc --quiet --tuples-only --no-align --set ON_ERROR_STOP=1 "$postgres_server/$1"
}

on_mariadb() {
  [[ $mariadb_server =~ ://(.*):(.*)@(.*):(.*) ]]
  MYSQL_PWD=${BASH_REMATCH[2]} mysql --no-defaults --skip-column-names \
    --user="${BASH_REMATCH[1]}" --host="${BASH_REMATCH[3]}" --port="${BASH_REMATCH[4]}" "$@"
}

wordpress() {
  php "$example/wordpress.php" "$@"
}

tryton() {
  "$MORHUB_TEST_APPLICATIONS/tryton/bin/python" "$example/tryton.py" "$@"
}

hub() {
  local output
  output=$(morhub "$@" 2>&1) || fail "morhub $* exited with $?: $output"
}

# check CLAIM EXPECTED COMMAND...: the command must print just that.
check() {
  local actual
  actual=$("${@:3}") || fail "$1: '${*:3}' exited with $?"
  [[ $actual == "$2" ]] || fail "$1: expected '$2', but '${*:3}' printed '$actual'"
  echo "ok: $1"
}

# Runs in Tryton's driver while a form is open.
edit_in_wordpress_and_sync() {
  wordpress edit "$@" && hub sync
}

stale_form() {
  tryton edit-during "$1" "$2" bash -c 'edit_in_wordpress_and_sync "$@"' - "$1" "$3"
}

export example
export -f edit_in_wordpress_and_sync wordpress hub fail

wordpress_rows() {
  on_mariadb "$name" <<<"SELECT CONCAT(
    (SELECT COUNT(*) FROM wp_users), ' users, ',
    (SELECT COUNT(*) FROM wp_usermeta WHERE user_id NOT IN (SELECT ID FROM wp_users)), ' orphans')"
}

tryton_rows() {
  on_postgres "$name" <<<"SELECT format('%s parties, %s addresses, %s contacts, %s countries',
    (SELECT count(*) FROM party_party), (SELECT count(*) FROM party_address),
    (SELECT count(*) FROM party_contact_mechanism), (SELECT count(*) FROM country_country))"
}

# Every mapped row and every record. PostgreSQL's xmin also shows a write of the same values.
everything() {
  on_mariadb "$name" <<<'SELECT * FROM wp_users ORDER BY 1; SELECT * FROM wp_usermeta ORDER BY 1'
  printf 'SELECT xmin, * FROM %s ORDER BY id;' party_party party_address party_contact_mechanism | on_postgres "$name"
  morhub export person
}

clean_up() {
  on_postgres postgres <<<"DROP DATABASE IF EXISTS $name WITH (FORCE); DROP ROLE IF EXISTS $name" || true
  on_mariadb <<<"DROP DATABASE IF EXISTS $name; DROP USER IF EXISTS $name" || true
  rm -rf "$folder"
}

folder=$(mktemp -d)
trap clean_up EXIT
trap 'echo "FAILED: line $LINENO of run.sh" >&2' ERR
cd "$folder"
cp "$example/morhub.toml" .

echo "== setting up WordPress and Tryton"
on_mariadb <<<"CREATE DATABASE $name; CREATE USER $name IDENTIFIED BY '$password'"
on_postgres postgres <<<"CREATE DATABASE $name; CREATE ROLE $name LOGIN PASSWORD '$password'"
wordpress install
openssl rand -hex 12 >admin-password
TRYTONPASSFILE=admin-password "$MORHUB_TEST_APPLICATIONS/tryton/bin/trytond-admin" \
  -d "$name" -u party --activate-dependencies --email ''
tryton add-countries
morhub grants wordpress | on_mariadb "$name"
morhub grants tryton | on_postgres "$name"
on_postgres "$name" <<<"GRANT USAGE ON SEQUENCE ir_sequence_1 TO $name"
hub check
echo "ok: morhub check finds no mistake"

echo "== someone whom both know already"
wordpress add cy@example.test name='Cy Dahl' city=Bergen
tryton add cy@example.test name='Cy Dahl' phone='+47 555 0103'
hub sync
cy='Cy Dahl|cy@example.test|+47 555 0103||Bergen||'
check "WordPress's user has the phone from Tryton" "$cy" wordpress show cy@example.test
check "Tryton's party has the city from WordPress" "$cy" tryton show cy@example.test

echo "== from WordPress to Tryton and back"
wordpress add ann@example.test name='Ann Lee' phone='+44 20 7946 0101' street='1 Old Street' city=London \
  postcode='N1 1AA' country=GB
hub sync
check "Tryton finds a user made in WordPress" 'Ann Lee|ann@example.test|+44 20 7946 0101|1 Old Street|London|N1 1AA|GB' \
  tryton show ann@example.test
tryton edit ann@example.test name="Ann O'Lee" phone='+46 8 555 0101' street='Åsgatan 2' city=Malmö postcode='211 19' \
  country=SE
hub sync
check "Tryton's edit comes back" "Ann O'Lee|ann@example.test|+46 8 555 0101|Åsgatan 2|Malmö|211 19|SE" \
  wordpress show ann@example.test

echo "== from Tryton to WordPress and back"
tryton add bo@example.test name='Bo Berg' phone='+47 555 0102' street='Storgata 3' city=Oslo postcode=0155 country=NO
hub sync
check "WordPress finds a party made in Tryton" 'Bo Berg|bo@example.test|+47 555 0102|Storgata 3|Oslo|0155|NO' \
  wordpress show bo@example.test
check "that user logs in after a password reset, and has a role" subscriber wordpress reset-and-log-in bo@example.test
wordpress edit bo@example.test name='Bo Lund' email=lund@example.test phone= street='4 New Street' city=Leeds \
  postcode='LS1 1AA' country=GB
hub sync
check "WordPress's edit comes back" 'Bo Lund|lund@example.test||4 New Street|Leeds|LS1 1AA|GB' \
  tryton show lund@example.test

echo "== a Tryton form is open while morhub writes"
stale='Records were modified in the meanwhile'
check "it is refused after a change of the name" "$stale" stale_form ann@example.test name=Stale name='Ann Lee'
check "it is refused after a change of the address alone" "$stale" stale_form ann@example.test name=Stale city=Lund
check "it is saved if morhub had nothing to write" saved stale_form ann@example.test postcode='222 21' city=Lund
hub sync
check "no edit was lost" 'Ann Lee|ann@example.test|+46 8 555 0101|Åsgatan 2|Lund|222 21|SE' \
  wordpress show ann@example.test

echo "== at rest"
hub verify
echo "ok: morhub verify finds no difference"
before=$(everything)
hub sync
check "a second sync changes nothing" "$before" everything

echo "== deleting"
tryton delete ann@example.test
hub sync
check "a delete in Tryton leaves no orphans in WordPress" '3 users, 0 orphans' wordpress_rows
wordpress delete lund@example.test
hub sync
check "a delete in WordPress leaves only Cy's rows in Tryton" '1 parties, 1 addresses, 2 contacts, 3 countries' tryton_rows
hub check
hub verify
echo "ok: morhub check and morhub verify are still clean"
echo "WordPress and Tryton are in step."
