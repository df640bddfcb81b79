CREATE TABLE orders (id INTEGER PRIMARY KEY, number TEXT NOT NULL UNIQUE, address TEXT, state TEXT);
INSERT INTO orders VALUES (17, 'A-1', '1 Old Road', 'paid');
