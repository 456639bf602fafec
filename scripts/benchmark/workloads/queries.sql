create table orders(id integer primary key, customer integer, note text);
insert into orders
    with recursive numbers(n) as (select 1 union all select n + 1 from numbers where n < 1000000)
    select n, n * 7919 % 50021, printf('%x', n * 2654435761 % 4294967296) from numbers;
create index by_customer on orders(customer);
create index by_note on orders(note);
select count(*), max(total) from (select sum(length(note)) total from orders group by customer);
select count(*) from orders a join orders b on a.customer = b.id where b.note like '%a%';
