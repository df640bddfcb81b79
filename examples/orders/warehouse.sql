CREATE TABLE shipments (id INTEGER PRIMARY KEY, order_no TEXT NOT NULL UNIQUE, ship_to TEXT, stage TEXT);
