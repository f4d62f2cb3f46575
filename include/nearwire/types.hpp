// Declared types, which Rust and C check too.
#pragma once

#include <array>
#include <cstddef>
#include <iterator>
#include <type_traits>

#include "core.hpp"

// Declares a payload type with its fields. Put it after the struct, in the same namespace:
//     struct Quote { double bid, ask; };
//     NEARWIRE_TYPE(Quote, "market.Quote", bid, ask);
// A field is a number, an enum, a struct with a declared type, or an array of those. One that is
// not listed counts as padding. It takes up to 256 fields.
#define NEARWIRE_TYPE(Type, name, ...)                                                             \
    [[maybe_unused]] constexpr const char *nearwire_type_name(::nearwire::detail::Tag<Type>) {     \
        return name;                                                                               \
    }                                                                                              \
    [[maybe_unused]] inline const nw_struct *nearwire_describe(::nearwire::detail::Tag<Type>) {    \
        using NearwireDescribed = Type;                                                            \
        static constexpr nw_field fields[] = {NEARWIRE_FIELDS(__VA_ARGS__)};                       \
        static constexpr nw_struct description = {name, sizeof(NearwireDescribed),                 \
                                                  alignof(NearwireDescribed), fields,              \
                                                  std::size(fields)};                              \
        return &description;                                                                       \
    }                                                                                              \
    static_assert(std::is_standard_layout_v<Type>, "only such a struct has fixed offsets")

// The rest of the macros apply NEARWIRE_FIELD to each name. A macro cannot call itself, so two take
// turns, and each turn takes one more scan of the text. The list ends in `()`.
#define NEARWIRE_FIELD(member)                                                                     \
    ::nearwire::detail::field<decltype(NearwireDescribed::member)>(                                \
        #member, offsetof(NearwireDescribed, member))
#define NEARWIRE_FIELDS(...) NEARWIRE_SCAN_256(NEARWIRE_ODD(__VA_ARGS__, (), ~, ~))
#define NEARWIRE_ODD(member, next, ...)                                                            \
    NEARWIRE_FIELD(member), NEARWIRE_NEXT(next, NEARWIRE_EVEN) NEARWIRE_LATER(next, __VA_ARGS__)
#define NEARWIRE_EVEN(member, next, ...)                                                           \
    NEARWIRE_FIELD(member), NEARWIRE_NEXT(next, NEARWIRE_ODD) NEARWIRE_LATER(next, __VA_ARGS__)
#define NEARWIRE_NEXT(next, turn) NEARWIRE_SECOND_OF(NEARWIRE_AT_END next, turn, ~)
#define NEARWIRE_AT_END() ~, NEARWIRE_STOP
#define NEARWIRE_STOP(...)
#define NEARWIRE_LATER
#define NEARWIRE_SECOND_OF(...) NEARWIRE_SECOND(__VA_ARGS__)
#define NEARWIRE_SECOND(first, second, ...) second
#define NEARWIRE_SCAN(...) __VA_ARGS__
#define NEARWIRE_SCAN_4(...) NEARWIRE_SCAN(NEARWIRE_SCAN(NEARWIRE_SCAN(NEARWIRE_SCAN(__VA_ARGS__))))
#define NEARWIRE_SCAN_16(...)                                                                      \
    NEARWIRE_SCAN_4(NEARWIRE_SCAN_4(NEARWIRE_SCAN_4(NEARWIRE_SCAN_4(__VA_ARGS__))))
#define NEARWIRE_SCAN_64(...)                                                                      \
    NEARWIRE_SCAN_16(NEARWIRE_SCAN_16(NEARWIRE_SCAN_16(NEARWIRE_SCAN_16(__VA_ARGS__))))
#define NEARWIRE_SCAN_256(...)                                                                     \
    NEARWIRE_SCAN_64(NEARWIRE_SCAN_64(NEARWIRE_SCAN_64(NEARWIRE_SCAN_64(__VA_ARGS__))))

namespace nearwire {

namespace detail {

// Finds the functions that NEARWIRE_TYPE has defined beside T, and not those of a base of T.
template <class T> struct Tag {};

template <class T, class = void> struct Listed { static constexpr bool has_fields = false; };

template <class T> struct Listed<T, std::void_t<decltype(nearwire_type_name(Tag<T>{}))>> {
    static constexpr bool has_fields = true;
    static constexpr const char *name = nearwire_type_name(Tag<T>{});
};

} // namespace detail

// Has the `name` of a declared type. For one that lists no fields, give the struct a member
//     static constexpr const char *nearwire_name = "market.Quote";
// or specialise this with such a `name`.
template <class T, class = void> struct Typed : detail::Listed<T> {};

template <class T> struct Typed<T, std::void_t<decltype(T::nearwire_name)>> {
    static constexpr const char *name = T::nearwire_name;
};

namespace detail {

template <class T> const nw_struct *describe() {
    if constexpr (Listed<T>::has_fields) {
        return nearwire_describe(Tag<T>{});
    } else {
        static const nw_struct opaque = {Typed<T>::name, sizeof(T), alignof(T), nullptr, 0};
        return &opaque;
    }
}

// What an array of any dimensions is made of, or else T itself.
template <class T> struct Element { using Type = std::remove_cv_t<T>; };
template <class T, std::size_t length> struct Element<T[length]> : Element<T> {};
template <class T, std::size_t length> struct Element<std::array<T, length>> : Element<T> {};
template <class T, std::size_t length> struct Element<const std::array<T, length>> : Element<T> {};

template <class T, class = void> inline constexpr bool is_declared = false;
template <class T>
inline constexpr bool is_declared<T, std::void_t<decltype(Typed<T>::name)>> = true;

template <class T> constexpr nw_field_kind number_kind() {
    if constexpr (std::is_enum_v<T>) {
        return number_kind<std::underlying_type_t<T>>();
    } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
        return NW_FIELD_FLOAT;
    } else {
        static_assert(std::is_integral_v<T>, "a field is a number, an enum, a struct that has "
                                             "NEARWIRE_TYPE, or an array of those");
        // Whether `char` has a sign depends on the processor.
        const bool has_sign = std::is_signed_v<T> && !std::is_same_v<T, char>;
        return has_sign ? NW_FIELD_SIGNED : NW_FIELD_UNSIGNED;
    }
}

template <class Member> constexpr nw_field field(const char *name, std::size_t offset) {
    using T = typename Element<Member>::Type;
    const std::uint32_t is_array = std::is_same_v<T, std::remove_cv_t<Member>> ? 0 : 1;
    if constexpr (is_declared<T>) {
        return {name, offset, sizeof(Member), 0, describe<T>, NW_FIELD_STRUCT, is_array};
    } else {
        return {name, offset, sizeof(Member), sizeof(T), nullptr, number_kind<T>(), is_array};
    }
}

} // namespace detail

template <class T> const nw_payload_type *payload_type() {
    static_assert(std::is_trivially_copyable_v<T>, "a payload is copied as its bytes");
    static_assert(alignof(T) <= 64, "a ring offers an alignment of 64");
    // Never freed, so that the destructors of globals can send.
    static const auto *const type =
        detail::get<nw_payload_type *>(nw_payload_type_with_fields, detail::describe<T>());
    return type;
}

// A type of another system, such as protobuf, as from nw_payload_type_with_schema.
class Schema {
public:
    Schema(const Text &name, const Text &encoding, std::string_view bytes)
        : type_(detail::get<nw_payload_type *>(nw_payload_type_with_schema, name.get(),
                                               encoding.get(), bytes.data(), bytes.size())) {}
    [[nodiscard]] const nw_payload_type *get() const noexcept { return type_.get(); }

private:
    detail::Handle<nw_payload_type, nw_payload_type_free> type_;
};

// All that a type says, as nw_type_view.
using TypeInfo = detail::Handle<const nw_type_view, nw_type_view_free>;

namespace detail {
// Null for no type.
inline TypeInfo info_of(const nw_payload_type *type) {
    return TypeInfo(type != nullptr ? get<const nw_type_view *>(nw_payload_type_view, type)
                                    : nullptr);
}
} // namespace detail

} // namespace nearwire
