#!/bin/sh
# Two applications update one order at the same moment.
set -eu

case ${1-} in
  trigger | staging) ;;
  *) echo "usage: run.sh trigger|staging" >&2 && exit 2 ;;
esac
example=$(cd "$(dirname "$0")" && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

show() {
  echo "== $1"
  echo "orders:    $(sqlite3 orders.db 'SELECT number, address, state FROM orders')"
  echo "warehouse: $(sqlite3 warehouse.db 'SELECT order_no, ship_to, stage FROM shipments')"
}

cp "$example/$1/morhub.toml" .
sqlite3 orders.db <"$example/orders.sql"
sqlite3 warehouse.db <"$example/warehouse.sql"
morhub sync
show "in step"

# Neither application has heard of the other's update when it makes its own.
sqlite3 orders.db <"$example/$1/move.sql" &
sqlite3 warehouse.db <"$example/$1/pack.sql"
wait $!
show "both have written"

morhub sync
show "in step again"
