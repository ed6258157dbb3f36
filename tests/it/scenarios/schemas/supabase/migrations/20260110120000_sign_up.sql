create function public.add_profile() returns trigger language plpgsql security definer set search_path = '' as $$
begin
    insert into public.profiles (id, handle) values (new.id, new.raw_user_meta_data ->> 'handle');
    return new;
end;
$$;
create trigger add_profile after insert on auth.users for each row execute procedure public.add_profile();

create trigger tell after insert on public.notes for each row execute function supabase_functions.http_request('notes');
insert into storage.buckets (id, name) values ('pictures', 'pictures');
alter publication supabase_realtime add table public.notes;
