// Arrays: blobs with a shape and an element type, which are NumPy's in Python.
//
// An element is a number, a bool, an enum, a std::complex, a Float16, or a struct that has
// NEARWIRE_TYPE.
#pragma once

#include <algorithm>
#include <complex>

#include "blob.hpp"
#include "types.hpp"

namespace nearwire {

// The bits of NumPy's float16, for which C++17 has no type.
struct Float16 {
    std::uint16_t bits;
};

// The length of each dimension, of which the last varies fastest. It borrows them.
class ShapeView {
public:
    ShapeView(const std::size_t *lengths, std::size_t size) noexcept
        : lengths_(lengths), size_(size) {}
    ShapeView(const std::vector<std::size_t> &lengths) noexcept
        : ShapeView(lengths.data(), lengths.size()) {}

    [[nodiscard]] const std::size_t *data() const noexcept { return lengths_; }
    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    [[nodiscard]] const std::size_t *begin() const noexcept { return lengths_; }
    [[nodiscard]] const std::size_t *end() const noexcept { return lengths_ + size_; }
    std::size_t operator[](std::size_t dimension) const noexcept { return lengths_[dimension]; }

    friend bool operator==(ShapeView one, ShapeView other) noexcept {
        return std::equal(one.begin(), one.end(), other.begin(), other.end());
    }
    friend bool operator!=(ShapeView one, ShapeView other) noexcept { return !(one == other); }

private:
    const std::size_t *lengths_;
    std::size_t size_;
};

namespace detail {

template <class T> constexpr nw_number integer_number() {
    static_assert(sizeof(T) <= 8, "NumPy has no wider integer");
    const bool has_sign = number_kind<T>() == NW_FIELD_SIGNED;
    switch (sizeof(T)) {
    case 1:
        return has_sign ? NW_NUMBER_INT8 : NW_NUMBER_UINT8;
    case 2:
        return has_sign ? NW_NUMBER_INT16 : NW_NUMBER_UINT16;
    case 4:
        return has_sign ? NW_NUMBER_INT32 : NW_NUMBER_UINT32;
    default:
        return has_sign ? NW_NUMBER_INT64 : NW_NUMBER_UINT64;
    }
}

template <class T> nw_elements elements() {
    static_assert(std::is_same_v<T, std::remove_cv_t<T>>, "name the element type without const");
    if constexpr (std::is_void_v<T>) {
        return nw_any_elements();
    } else if constexpr (is_declared<T>) {
        return nw_structs(payload_type<T>());
    } else if constexpr (std::is_same_v<T, bool>) {
        return nw_numbers(NW_NUMBER_BOOL);
    } else if constexpr (std::is_same_v<T, Float16>) {
        return nw_numbers(NW_NUMBER_FLOAT16);
    } else if constexpr (std::is_same_v<T, float>) {
        return nw_numbers(NW_NUMBER_FLOAT32);
    } else if constexpr (std::is_same_v<T, double>) {
        return nw_numbers(NW_NUMBER_FLOAT64);
    } else if constexpr (std::is_same_v<T, std::complex<float>>) {
        return nw_numbers(NW_NUMBER_COMPLEX64);
    } else if constexpr (std::is_same_v<T, std::complex<double>>) {
        return nw_numbers(NW_NUMBER_COMPLEX128);
    } else {
        static_assert(std::is_integral_v<T> || std::is_enum_v<T>,
                      "an element is a number, an enum, a std::complex, a Float16, or a struct "
                      "that has NEARWIRE_TYPE");
        return nw_numbers(integer_number<T>());
    }
}

} // namespace detail

// A read-only array of any element type, from BlobView::array. It keeps its blob alive.
template <> class Array<void> {
public:
    explicit Array(const nw_array *owned) noexcept : array_(owned) {}
    [[nodiscard]] const nw_array *get() const noexcept { return array_.get(); }

    [[nodiscard]] ShapeView shape() const &noexcept { return {get()->shape, get()->dimensions}; }
    // How many elements it has.
    [[nodiscard]] std::size_t size() const noexcept { return get()->element_count; }
    [[nodiscard]] nw_number number() const noexcept { return get()->number; }
    // As nw_array_dtype.
    [[nodiscard]] const char *dtype() const & {
        return detail::get<const char *>(nw_array_dtype, get());
    }
    [[nodiscard]] std::string_view bytes() const &noexcept {
        return {static_cast<const char *>(get()->elements), size() * get()->element_bytes};
    }

    // What these give would outlive a temporary array.
    void shape() const && = delete;
    void dtype() const && = delete;
    void bytes() const && = delete;

private:
    detail::Handle<const nw_array, nw_array_free> array_;
};

// A read-only array of T, in C order.
template <class T> class Array : public Array<void> {
public:
    // A peer may have written any byte for true, which no bool may hold.
    using value_type = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

    [[nodiscard]] const value_type *data() const &noexcept {
        return static_cast<const value_type *>(get()->elements);
    }
    [[nodiscard]] const value_type *begin() const &noexcept { return data(); }
    [[nodiscard]] const value_type *end() const &noexcept { return data() + size(); }
    const value_type &operator[](std::size_t index) const noexcept { return data()[index]; }

    // What these give would outlive a temporary array.
    void data() const && = delete;
    void begin() const && = delete;
    void end() const && = delete;

private:
    friend class BlobView;
    explicit Array(const nw_array *owned) noexcept : Array<void>(owned) {}
};

// An array that is being written, from Pool::array. It starts with leftovers.
template <class T> class ArrayMut {
    static_assert(std::is_trivially_copyable_v<T>, "an element is plain bytes in shared memory");

public:
    [[nodiscard]] T *data() const &noexcept { return data_; }
    // How many values of T it has.
    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    [[nodiscard]] T *begin() const &noexcept { return data_; }
    [[nodiscard]] T *end() const &noexcept { return data_ + size_; }
    T &operator[](std::size_t index) const noexcept { return data_[index]; }

    // What these give would outlive a temporary array.
    void data() const && = delete;
    void begin() const && = delete;
    void end() const && = delete;

    // After this, it holds nothing.
    Blob freeze() {
        Blob frozen(detail::get<nw_blob *>(nw_array_mut_freeze, array_.get()));
        static_cast<void>(array_.release());
        data_ = nullptr;
        size_ = 0;
        return frozen;
    }

private:
    friend class Pool;
    ArrayMut(const nw_pool *pool, nw_elements type, const std::size_t *shape,
             std::size_t dimensions) {
        nw_array_mut *array = nullptr;
        void *data = nullptr;
        const auto size_bytes =
            detail::get<std::size_t>(nw_pool_array, pool, type, shape, dimensions, &array, &data);
        array_.reset(array);
        if (size_bytes % sizeof(T) != 0) {
            const std::string text = "an array of " + std::to_string(size_bytes) +
                                     " bytes is no whole number of values of " +
                                     std::to_string(sizeof(T)) + " bytes";
            throw Error(NW_INVALID, text.c_str());
        }
        if (reinterpret_cast<std::uintptr_t>(data) % alignof(T) != 0) {
            throw Error(NW_INVALID, "the pool's alignment is less than that of the array's values");
        }
        data_ = static_cast<T *>(data);
        size_ = size_bytes / sizeof(T);
    }

    detail::Handle<nw_array_mut, nw_array_mut_free> array_;
    T *data_ = nullptr;
    std::size_t size_ = 0;
};

template <class T> Array<T> BlobView::array() const {
    return Array<T>(detail::get<const nw_array *>(nw_blob_array, get(), detail::elements<T>()));
}

template <class T> ArrayMut<T> Pool::array(std::initializer_list<std::size_t> shape) const {
    return {get(), detail::elements<T>(), shape.begin(), shape.size()};
}

template <class T> ArrayMut<T> Pool::array(const ShapeView &shape) const {
    return {get(), detail::elements<T>(), shape.data(), shape.size()};
}

template <class T>
ArrayMut<T> Pool::array(std::initializer_list<std::size_t> shape, const Text &dtype) const {
    return {get(), nw_dtype(dtype.get()), shape.begin(), shape.size()};
}

template <class T> ArrayMut<T> Pool::array(const ShapeView &shape, const Text &dtype) const {
    return {get(), nw_dtype(dtype.get()), shape.data(), shape.size()};
}

} // namespace nearwire
