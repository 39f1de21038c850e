//! What every index does. Each test here runs against each back end.

mod contents;
mod filters;
mod processes;
mod searches;

macro_rules! on_every_back_end {
    ($($module:ident::$test:ident,)*) => {
        on_every_back_end!(embedded: $($module::$test,)*);
        on_every_back_end!(pgvector: $($module::$test,)*);
        on_every_back_end!(qdrant: $($module::$test,)*);
    };
    ($kind:ident: $($module:ident::$test:ident,)*) => {
        mod $kind {$(
            #[tokio::test]
            async fn $test() {
                super::$module::$test(&crate::rig::Rig::$kind()).await;
            }
        )*}
    };
}

on_every_back_end! {
    contents::never_filled_is_an_error_and_emptied_is_not,
    contents::a_put_replaces_its_source_alone,
    contents::another_space_is_refused_while_a_chunk_is_held,
    contents::deletes_count_what_they_take,
    contents::names_and_tenants_never_meet,
    contents::text_and_metadata_come_back_exactly,
    contents::what_is_past_a_limit_is_refused,
    filters::filters_mean_the_same_in_searches_and_deletes,
    filters::filters_apply_before_top,
    searches::nearest_is_exact_cosine_similarity,
    searches::ties_go_by_source_and_position,
    searches::words_are_found_whatever_their_form,
    searches::a_query_is_never_syntax,
    searches::rare_words_rank_first_within_a_tenant,
    processes::first_puts_at_once_all_land,
    processes::searches_see_whole_puts_of_processes_that_race_and_die,
}
