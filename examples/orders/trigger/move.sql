UPDATE orders SET address = '2 New Street' WHERE number = 'A-1';
